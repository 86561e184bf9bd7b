"""The catalog format as a JSON Schema, for editors, with the description of each key.

A key's description is the docstring under its field. Python compiles such a string away, so it costs a server nothing
and stays out of a spec's `repr`. It is read from the source here, and the manual's tables print the same text.
"""

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any, get_args

import msgspec

from agent_reach.catalog.model import Catalog
from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.registry import connector_kinds, connector_type
from agent_reach.validation.overrides import Selector


def nested_specs(kind: Any) -> list[type[Spec]]:
    """Every spec within a type, outermost first."""
    found: list[type[Spec]] = []
    waiting = [kind]
    for kind in waiting:
        if not (isinstance(kind, type) and issubclass(kind, Spec)):
            waiting += get_args(kind)
        elif kind not in found:
            found.append(kind)
            waiting += [field.type for field in msgspec.structs.fields(kind)]
    return found


def descriptions(spec: type[Spec]) -> dict[str, str]:
    """By key. A key that has no docstring is left out."""
    by_field = {}
    for owner in reversed(spec.__mro__[: spec.__mro__.index(Spec)]):
        try:
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        except (OSError, TypeError):  # an installed connector may build its specs at run time, or ship no source
            continue
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    by_field[name] = " ".join(text.split())
    return {field.encode_name: by_field[field.name] for field in msgspec.structs.fields(spec) if field.name in by_field}


def editor_schema() -> JsonObject:
    """Includes the part of every installed connector."""
    connectors = {kind: connector_type(kind) for kind in sorted(connector_kinds())}
    parts = [part for connector in connectors.values() for part in (connector.Settings, connector.Request)]
    roots = [*(field.type for field in msgspec.structs.fields(Catalog)), Selector, *parts]
    specs = list(dict.fromkeys(spec for root in roots for spec in nested_specs(root)))
    (_, *references), definitions = msgspec.json.schema_components(
        [Catalog, *parts, *specs],
        schema_hook=lambda scalar: scalar.json_schema,  # type: ignore[attr-defined]
    )
    for spec, reference in zip(specs, references[len(parts) :], strict=True):
        properties = definitions[reference["$ref"].rpartition("/")[2]]["properties"]
        for key, text in descriptions(spec).items():
            properties[key] = properties[key] | {"description": text}

    connector = definitions["ConnectorSpec"]
    del connector["properties"]["kind"], connector["properties"]["settings"], connector["required"]
    connector["properties"] |= dict(zip(connectors, references[: len(parts) : 2], strict=True))
    capability = definitions["Capability"]["properties"]
    capability["request"] = {
        "anyOf": references[1 : len(parts) : 2],
        "description": capability["request"]["description"],
    }
    catalog = definitions.pop("Catalog")
    catalog["properties"]["$schema"] = {"type": "string"}
    catalog["properties"] |= _composition(definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **catalog,
        "title": "Agent-Reach catalog",
        "additionalProperties": False,
        "$defs": definitions,
    }


def _composition(definitions: JsonObject) -> JsonObject:
    """`include` and `overrides`. An override gives only a part of each setting, so only its keys are checked."""
    keys = {
        key: {"description": schema.get("description", "")}
        for name in ("CredentialSpec", "ConnectorSpec", "Capability")
        for key, schema in definitions[name]["properties"].items()
    }
    override = {"properties": keys | definitions["Selector"]["properties"], "additionalProperties": False}
    return {
        "include": {"type": "array", "items": {"type": "string"}, "description": "Files to read with this one."},
        "overrides": {"type": "array", "items": override, "description": "Settings to lay over this part's entries."},
    }
