"""What every importer proposes for an agent with `after_untrusted`: a capability's `guarded` and `result.trusted`.

A document says neither, so both are guessed from names, and each doubt is settled the way that asks a person: one more
parameter is guarded, one field fewer is trusted, and an action gets no `guarded` at all, which always holds it.
"""

import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from typing import TypeVar

from agent_reach.catalog.paths import Path, spell
from agent_reach.cli.importers.draft import in_words
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.params.shapes import Shape, all_properties, branches

Node = TypeVar("Node")

_DEEPEST_RECORD = 4
_WRITES = re.compile(r"\b(create|add|append|insert|new|send|reply|comment|upload|edit|update|patch|set)s?\b")
# With these, any id that a list has shown would serve an attacker.
_GRAVE = re.compile(
    r"\b(delet|remov|destroy|drop|purg|clear|reset|revok|cancel|reject|dismiss|block|ban\b|merg"
    r"|transfer|refund|pay|charg|invoice|transaction|subscription|order"
    r"|approv|publish|deploy|dispatch|exec|run\b"
    r"|admin|permission|protection|role|collaborator|member|team|password|secret|token|keys?\b|hook|webhook)"
)
_MESSAGE = re.compile(r"body|text|message|comment")
_PROSE = re.compile(rf"{_MESSAGE.pattern}|title|subject|summary|description|notes?|caption|reason")
_ADDRESS = re.compile(r"\b(ur[il]s?|links?|href|host|hostname|domain|endpoint|webhook|callback|website)$")
_ADDRESS_FORMATS = ("uri", "url", "iri", "uri-reference", "hostname", "ipv4", "ipv6")
_IDENTIFIER = re.compile(r"id|iid|sid|uuid|guid|sha")
_PERSONAL = re.compile(r"login|user ?name|e ?mail( address)?|phone( number)?|screen name|handle")


def with_trust(
    name: str, capability: JsonObject, reply: Node, fields_of: Callable[[Node], Mapping[str, Node]]
) -> JsonObject:
    """`reply` is the result's type, in the importer's own terms. `fields_of` gives a type's fields, or its items'."""
    schema = capability.get("input", {})
    guarded = _destinations(name, capability, schema) if capability["kind"] == "action" else _addresses(schema)
    trusted = [spell(path) for path in _identifiers(reply, fields_of)]
    return (
        capability | ({"guarded": guarded} if guarded else {}) | ({"result": {"trusted": trusted}} if trusted else {})
    )


def fields_of_example(value: Json) -> JsonObject:
    while isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, dict) else {}


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return in_words(name.replace("-", "_")).lower()


def _destinations(name: str, capability: JsonObject, schema: JsonObject) -> list[str]:
    """Every parameter but the prose, of an action that writes something at a place which each call must name."""
    properties = all_properties(schema)
    said = f"{_words(name.partition('.')[2])} {capability['description'].partition(' ')[0].lower()}"
    is_open = any(
        each.get("additionalProperties") or each.get("patternProperties") for each in branches(schema, [schema])
    )
    if is_open or _GRAVE.search(said) or capability["request"].get("method") == "DELETE":
        return []
    guarded = [key for key, member in properties.items() if not _is_prose(key, Shape(schema, [member]))]
    writes = _WRITES.search(said) or any(_MESSAGE.fullmatch(_words(key)) for key in properties.keys() - guarded)
    return guarded if writes and set(schema.get("required", ())) & set(guarded) else []


def _is_prose(name: str, shape: Shape) -> bool:
    return bool(_PROSE.fullmatch(_words(name))) and shape.kinds <= {"identifier", "text", "null"} and not shape.choices


def _addresses(schema: JsonObject) -> list[str]:
    """A query that is told where to go can carry data there."""
    return [
        key
        for key, member in all_properties(schema).items()
        if _ADDRESS.search(_words(key))
        or any(each.get("format") in _ADDRESS_FORMATS for each in branches(schema, [member]))
    ]


def _identifiers(reply: Node, fields_of: Callable[[Node], Mapping[str, Node]]) -> list[Path]:
    """The ids of the outermost records, which the upstream assigns. A person's is left out: it may be an attacker's."""
    level: dict[Path, Node] = {(): reply}
    for _ in range(_DEEPEST_RECORD):
        records = {path: fields_of(node) for path, node in level.items()}
        level = {
            (*path, key): each
            for path, fields in records.items()
            if not any(_PERSONAL.fullmatch(_words(key)) for key in fields)
            for key, each in fields.items()
            if key.isidentifier()
        }
        if found := [at for at in level if _is_identifier(at[-1], records[at[:-1]]) and not fields_of(level[at])]:
            return found
    return []


def _is_identifier(name: str, record: Container[str]) -> bool:
    """Beside a title, `number` is that of a ticket. Elsewhere it may be a phone's or an account's."""
    return bool(_IDENTIFIER.fullmatch(_words(name))) or (name == "number" and "title" in record)
