"""The shape of a catalog's entries. Each is parsed alone, so that a bad one can be skipped."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.model import Agent, Capability, Catalog, ConnectorSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Problem, mistake, problems_of, suggest
from agent_reach.connectors.registry import connector_kinds, connector_type

NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
MAX_NAME_LENGTH = 200
COMMON_CONNECTOR_KEYS = frozenset(ConnectorSpec.__struct_fields__) - {"kind", "settings"}


def parse_connector(entry: Json) -> ConnectorSpec:
    kinds = connector_kinds()
    if not isinstance(entry, dict):
        raise mistake("Expected a map, such as {http: {base_url: ...}}.")
    for key in entry:
        if key not in COMMON_CONNECTOR_KEYS and key not in kinds:
            raise mistake(f"Unknown key {key!r}. {suggest(key, [*COMMON_CONNECTOR_KEYS, *kinds])}", key)
    given = [key for key in entry if key in kinds]
    if len(given) != 1:
        raise mistake(f"Give exactly one of: {', '.join(sorted(kinds))}.")
    kind = given[0]
    try:
        settings = parse(connector_type(kind).Settings, entry[kind] or {})
    except ValueError as error:
        raise CatalogError(*problems_of(error, kind)) from None
    common = {key: value for key, value in entry.items() if key != kind}
    return msgspec.structs.replace(parse(ConnectorSpec, {**common, "kind": kind, "settings": None}), settings=settings)


_PARSERS: dict[str, Callable[[Json], Any]] = {
    "credentials": lambda entry: parse(CredentialSpec, entry),
    "connectors": parse_connector,
    "capabilities": lambda entry: parse(Capability, entry),
    "agents": lambda entry: parse(Agent, entry or {}),
    "identity_providers": lambda entry: parse(IdentityProvider, entry),
}


def parse_entries(document: JsonObject) -> tuple[Catalog, list[Problem]]:
    """The entries that are well formed, and the problems of the rest."""
    catalog, problems = Catalog(), []
    for section, parser in _PARSERS.items():
        if not isinstance(entries := document.get(section, {}), dict):
            problems.append(Problem((section,), "Expected a map from names to entries."))
            continue
        for name, entry in entries.items():
            try:
                if not NAME.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
                    raise ValueError(f"A name is up to {MAX_NAME_LENGTH} letters, digits, '_', '-' and inner dots.")
                getattr(catalog, section)[name] = parser(entry)
            except ValueError as error:
                problems += problems_of(error, section, name)
    return catalog, problems
