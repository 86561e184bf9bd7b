"""The manual's lists hold exactly what the code has."""

import re

from msgspec import inspect

from agent_reach import Client
from agent_reach.catalog.credentials import CredentialSpec, SecretSource
from agent_reach.catalog.model import Agent, Capability, ConnectorSpec
from agent_reach.common.failure import Failure
from agent_reach.connectors.registry import connector_kinds, connector_type
from agent_reach.sdk.arguments import CallOptions
from agent_reach.validation.events import REQUESTS
from tests.docs.pages import PAGES, ROOT

CONCEPTS, SDK = PAGES["docs/reference/concepts.md"], PAGES["docs/reference/sdk.md"]


def keys_of(kind, seen, path=""):
    """A type's own keys are listed where it is first used. Later uses name only the key that holds it."""
    if isinstance(kind, inspect.StructType) and kind.cls not in seen:
        seen.add(kind.cls)
        for field in kind.fields:
            yield (key := f"{path}.{field.encode_name}".lstrip("."))
            yield from keys_of(field.type, seen, key)
    elif isinstance(kind, inspect.DictType):
        yield from keys_of(kind.value_type, seen, f"{path}.*")
    elif isinstance(kind, inspect.CollectionType):
        yield from keys_of(kind.item_type, seen, f"{path}[]")
    elif isinstance(kind, inspect.UnionType):
        for option in kind.types:
            yield from keys_of(option, seen, path)


def keys_in_the_code():
    sections = {
        "Secret sources": {SecretSource: ""},
        "Credentials": {CredentialSpec: ""},
        "Connectors": {ConnectorSpec: ""},
        "Capabilities": {Capability: ""},
        "Agents": {Agent: ""},
    }
    for kind in connector_kinds().keys() - {"provider"}:  # which no file can declare
        connector = connector_type(kind)
        requests = [connector.Request, *([REQUESTS[kind]] if kind in REQUESTS else [])]
        sections[f"`{kind}`"] = {connector.Settings: ""} | dict.fromkeys(requests, "request")
    seen, keys = set(), {}
    for heading, types in sections.items():
        keys[heading] = {key for kind, path in types.items() for key in keys_of(inspect.type_info(kind), seen, path)}
    keys["Credentials"] |= keys["Secret sources"]
    keys["Connectors"] -= {"kind", "settings"}  # written as one key, the kind's name
    return keys


def keys_in_the_manual(heading):
    for first, *others in PAGES["docs/reference/catalog.md"].rows(heading):
        for key in [first, *(first.rpartition(".")[0] + other for other in others)]:
            yield key
            yield from (key[: end.start()] for end in re.finditer(r"(\[\]|\.\*)?\.(?!\*)", key))


def listed(page, heading):
    return {name.partition("(")[0] for row in page.rows(heading) for name in row}


def found_in_the_source(pattern):
    files = [file for package in ("agent_reach", "sidecar", "control_plane") for file in (ROOT / package).rglob("*.py")]
    return {name for file in files for name in re.findall(pattern, file.read_text(), re.MULTILINE)}


def test_the_catalog_reference_has_every_key_and_no_other():
    for heading, keys in keys_in_the_code().items():
        assert set(keys_in_the_manual(heading)) - {"request"} == keys - {"request"}, heading


def test_every_error_code_is_explained_with_its_status():
    codes = found_in_the_source(r'^ *([A-Z_]+) = "\1"')
    assert listed(CONCEPTS, "Error codes") == codes
    for code, status in re.findall(r"^\| `([A-Z_]+)` \| `([A-Z]+)` \|", CONCEPTS.path.read_text(), re.MULTILINE):
        assert Failure(code, "").status == f"STATUS_{status}"


def test_every_built_in_is_explained():
    names = found_in_the_source(r'(?:^[A-Z_]+ = |BuiltIn\()"(reach\.[a-z_.]*[a-z])"')
    assert listed(CONCEPTS, "Built-in capabilities") == names


def test_every_method_and_option_of_the_client_is_listed():
    def public(value, prefix=""):
        return {prefix + name for name in dir(value) if not name.startswith("_") and callable(getattr(value, name))}

    with Client() as client:
        methods = public(client) | public(client.peers, "peers.") | public(client.state, "state.")
    assert (methods | set(CallOptions.__annotations__)) - listed(SDK, "Python") == set()
