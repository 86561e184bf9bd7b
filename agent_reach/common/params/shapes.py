"""Reads a JSON Schema through its references and alternatives.

A `Shape` is what a schema takes at one place in a value. Where alternatives disagree, it takes what any of them does.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from urllib.parse import unquote

import jsonschema_rs

from agent_reach.common.exact_json import Json, JsonObject

# Finer than JSON Schema's types, so that they do not overlap: its `number` is an integer or a fraction, and its
# `string` an identifier or free text.
_KINDS = frozenset({"null", "boolean", "integer", "fraction", "identifier", "text", "array", "object"})
_OF_TYPE = {"number": {"integer", "fraction"}, "string": {"identifier", "text"}}
_OF_CLASS = {type(None): "null", bool: "boolean", int: "integer", str: "identifier", list: "array", dict: "object"}
_SPACES_MATTER = frozenset(
    {"password", "binary", "byte", "regex", "text", "textarea", "multi-line", "markdown", "html"}
)


def branches(root: JsonObject, schemas: Iterable[Json], seen: set[int] | None = None) -> Iterator[JsonObject]:
    """The schemas, and every other that they apply to the same value."""
    seen = set() if seen is None else seen
    for schema in schemas:
        if isinstance(schema, list):
            yield from branches(root, schema, seen)
        elif isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            others = [schema.get(keyword) for keyword in ("allOf", "anyOf", "oneOf", "then", "else")]
            others += schema.get("dependentSchemas", {}).values()
            if "$ref" in schema:
                others.append(target_of(root, schema))
            yield from branches(root, others, seen)


def all_properties(schema: JsonObject) -> JsonObject:
    """A schema's own properties, and those that only its references and alternatives declare."""
    own, found = schema.get("properties", {}), dict[str, list[Json]]()
    for branch in branches(schema, [schema]):
        for name, member in branch.get("properties", {}).items():
            if name not in own and member not in found.setdefault(name, []):
                found[name].append(member)
    return {**own, **{name: members[0] if len(members) == 1 else {"anyOf": members} for name, members in found.items()}}


def objects_in(value: Json) -> Iterator[JsonObject]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


def follow_pointer(value: Json, pointer: str) -> Json:
    """What a JSON pointer names, as it is spelled after a URL's `#`. Raises `LookupError`."""
    start, *keys = unquote(pointer).split("/")
    if start:
        raise LookupError(pointer)
    try:
        for key in keys:
            value = value[int(key) if isinstance(value, list) else key.replace("~1", "/").replace("~0", "~")]
    except (TypeError, ValueError):
        raise LookupError(pointer) from None
    return value


def resolve(root: JsonObject, reference: str) -> Json:
    """Raises `ValueError` unless the reference is a JSON pointer into `root`."""
    with suppress(LookupError):
        if reference.startswith("#") and (target := follow_pointer(root, reference[1:])) is not None:
            return target
    raise ValueError(f"$ref {reference!r} leads nowhere. Point inside the schema, as in '#/$defs/Name'.")


def target_of(root: JsonObject, schema: JsonObject) -> Json:
    """What a schema's `$ref` points to: the schema that takes anything, if only a validator could follow it."""
    try:
        return resolve(root, schema["$ref"])
    except ValueError:
        return True


def kind_of(value: Json) -> str:
    return _OF_CLASS.get(type(value), "fraction")


def is_whole(value: Json) -> bool:
    return isinstance(value, Decimal) and value == value.to_integral_value()


class Shape:
    def __init__(self, root: JsonObject, schemas: list[Json]) -> None:
        self._root = root
        self._branches = list(branches(root, schemas))
        self.kinds = _any_of(root, schemas, ()) if schemas else _KINDS
        self.takes_string = "identifier" in self.kinds
        self.required = {name for names in self._all("required") for name in names}
        self.members: dict[str, list[Json]] = {}
        for properties in self._all("properties"):
            for name, member in properties.items():
                self.members.setdefault(name, []).append(member)
        self.choices = [choice for choices in self._all("enum") for choice in choices] + self._all("const")

        # Which position or pattern a schema is for is not worked out, so those places are left as they come.
        self.items = [] if self._all("prefixItems") else self._all("items")
        self.other_members = [] if self._all("patternProperties") else self._all("additionalProperties")

    def at(self, path: Iterable[str]) -> "Shape | None":
        """The shape of a declared field. A path passes through arrays, and so does its end."""
        shape = self
        for key in path:
            if key not in shape.members:
                return None
            shape = Shape(self._root, shape.members[key])
            if shape.items:
                shape = Shape(self._root, shape.items)
        return shape

    def prefers(self, text: str, other: str) -> bool:
        """Whether the schema names `text`, or has a pattern that only it matches."""
        patterns = ({"pattern": pattern} for pattern in self._all("pattern"))
        matches = jsonschema_rs.is_valid
        return text in self.choices or any(matches(rule, text) and not matches(rule, other) for rule in patterns)

    def _all(self, keyword: str) -> list[Json]:
        return [schema[keyword] for schema in self._branches if keyword in schema]


def _any_of(root: JsonObject, schemas: list[Json], ancestors: tuple[int, ...]) -> frozenset[str]:
    return frozenset().union(*(_kinds(root, schema, ancestors) for schema in schemas))


def _kinds(root: JsonObject, schema: Json, ancestors: tuple[int, ...]) -> frozenset[str]:
    if not isinstance(schema, dict) or id(schema) in ancestors:
        return frozenset() if schema is False else _KINDS
    kinds, ancestors = _KINDS, (*ancestors, id(schema))
    if types := schema.get("type"):
        kinds &= {
            kind for name in ([types] if isinstance(types, str) else types) for kind in _OF_TYPE.get(name, [name])
        }
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        kinds &= set(map(kind_of, choices))
    if ("pattern" in schema or "format" in schema) and schema.get("format") not in _SPACES_MATTER:
        kinds -= {"text"}
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            kinds &= _any_of(root, schema[keyword], ancestors)
    for other in [*schema.get("allOf", ()), target_of(root, schema) if "$ref" in schema else True]:
        kinds &= _kinds(root, other, ancestors)
    return kinds
