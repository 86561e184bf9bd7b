"""Edits manifests as YAML nodes, never as values.

Each scalar keeps its spelling and its quotes, because Kubernetes and Python disagree on what `y`, `1e3` and `1:30` are.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.resolver import BaseResolver

from agent_reach.cli.manifests.sidecar import Sidecar
from agent_reach.common.exact_json import Json, JsonObject

MAX_BYTES = 4 * 2**20

_TEMPLATE = ("spec", "template", "spec")
_POD_SPECS = {
    "Pod": ("spec",),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), _TEMPLATE),
}
_UNSAFE = {
    "hostNetwork": "anything on the node could call the sidecar as this agent",
    "hostPID": "the agent could read the sidecar's token and credentials",
    "shareProcessNamespace": "the agent could read the sidecar's token and credentials",
}
_TRUE = ("true", "yes", "y", "on")


def inject(manifests: bytes, sidecar: Sidecar, only: Sequence[str] = ()) -> str:
    """Adds the sidecar to each workload, or to those named, in place of one added before. Raises `ValueError`."""
    if len(manifests) > MAX_BYTES:
        raise ValueError(f"The manifests are over {MAX_BYTES // 2**20} MiB. Pass only the agents' own.")
    try:
        documents = [node for node in _documents(manifests) if node.value]
    except yaml.YAMLError as error:
        raise ValueError(f"The manifests are not valid YAML: {error}") from None
    except RecursionError:
        raise ValueError("The manifests are nested too deeply.") from None
    found = set()
    for resource in (each for document in documents for each in _resources(document)):
        kind, name = _text(resource, "kind"), _text(resource, "metadata", "name")
        if kind in _POD_SPECS and (name in only or not only):
            _add(sidecar, _at(resource, *_POD_SPECS[kind]), f"{kind} {name}")
            found.add(name)
    if missing := [name for name in only if name not in found]:
        raise ValueError(f"No workload is named {', '.join(missing)}.")
    if not found:
        raise ValueError(f"There is no workload here. The kinds are {', '.join(_POD_SPECS)}.")
    dumper: Any = yaml.BaseDumper
    return str(yaml.serialize_all(documents, Dumper=dumper, allow_unicode=True, width=MAX_BYTES))


def _documents(manifests: bytes) -> Iterable[Node]:
    try:
        return [_node(json.loads(manifests))]  # whose tabs and surrogate pairs are not YAML
    except ValueError:
        return yaml.compose_all(manifests, yaml.BaseLoader)


def _resources(document: Node) -> list[Node]:
    return _items(document, "items") if _text(document, "kind").endswith("List") else [document]


def _add(sidecar: Sidecar, pod: Node | None, workload: str) -> None:
    if not isinstance(pod, MappingNode) or not _items(pod, "containers"):
        raise ValueError(f"{workload} has no pod with containers.")
    for setting, danger in _UNSAFE.items():
        if _text(pod, setting).lower() in _TRUE:
            raise ValueError(f"{workload} sets {setting}, so {danger}. Remove it.")
    container = sidecar.container()
    if any(_text(each, "name") == container["name"] for each in _items(pod, "containers")):
        raise ValueError(f"{workload} has a container named {container['name']}, as the sidecar is. Rename it.")
    _put_first(pod, "initContainers", [container])  # so that the pod's own init containers can make calls
    _put_first(pod, "volumes", sidecar.volumes())


def _put_first(pod: MappingNode, key: str, ours: list[JsonObject]) -> None:
    names = [entry["name"] for entry in ours]
    entries = _node(ours)
    entries.value += [entry for entry in _items(pod, key) if _text(entry, "name") not in names]
    pod.value = [*(pair for pair in pod.value if pair[0].value != key), (_plain(key), entries)]


def _at(node: Node | None, *path: str) -> Node | None:
    for key in path:
        if not isinstance(node, MappingNode):
            return None
        keys = [name.value for name, _ in node.value]
        if keys.count(key) > 1:
            raise ValueError(f"A map has `{key}` twice{_place(node)}. Is a `---` missing?")
        if key not in keys and "<<" in keys:
            raise ValueError(f"A map may get `{key}` through `<<`{_place(node)}. Write the map out in full.")
        node = node.value[keys.index(key)][1] if key in keys else None
    return node


def _place(node: Node) -> str:
    return f", at line {node.start_mark.line + 1}" if node.start_mark else ""


def _text(node: Node, *path: str) -> str:
    found = _at(node, *path)
    return str(found.value) if isinstance(found, ScalarNode) else ""


def _items(node: Node, key: str) -> list[Node]:
    found = _at(node, key)
    if isinstance(found, SequenceNode):
        return list(found.value)
    if found is not None and found.value not in ("", "null", "~"):
        raise ValueError(f"`{key}` must be a list{_place(found)}.")
    return []


def _node(value: Json) -> Node:
    if isinstance(value, dict):
        return MappingNode(BaseResolver.DEFAULT_MAPPING_TAG, [(_key(key), _node(v)) for key, v in value.items()])
    if isinstance(value, list):
        return SequenceNode(BaseResolver.DEFAULT_SEQUENCE_TAG, [_node(item) for item in value])
    if isinstance(value, str):
        return ScalarNode(BaseResolver.DEFAULT_SCALAR_TAG, value, style='"')
    return _plain(json.dumps(value))


def _key(text: str) -> Node:
    is_word = text.isascii() and text.isalpha() and text.lower() not in (*_TRUE, "false", "no", "n", "off", "null")
    return _plain(text) if is_word else _node(text)


def _plain(text: str) -> ScalarNode:
    return ScalarNode(BaseResolver.DEFAULT_SCALAR_TAG, text)
