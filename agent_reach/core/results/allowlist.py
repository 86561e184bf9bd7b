"""Keeps only the fields that a list of paths, or an output schema, names. No value is changed in place."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, reduce

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.params.shapes import branches, target_of
from agent_reach.templates import ABSENT


class Allowlist(ABC):
    """What may pass at one place in a value. The places below it are worked out on first use, as schemas recur."""

    whole = False  # everything here and below
    scalars = False  # a string, number or boolean that stands where fields were expected

    def __init__(self, names: Iterable[str], names_are_all: bool) -> None:
        self._names = frozenset(names)
        self._names_are_all = names_are_all

    def apply(self, value: Json) -> Json:
        """The allowed part of `value`, or `ABSENT` if it has no fields to choose from."""
        if self.whole or value is None:
            return value
        if isinstance(value, dict):
            members = self._members
            return {
                key: kept
                for key, member in value.items()
                if (below := members.get(key) or (None if self._names_are_all else self._unnamed(key)))
                and (kept := member if below.whole else below.apply(member)) is not ABSENT
            }
        if isinstance(value, list):
            return [kept for item in value if (kept := self._items.apply(item)) is not ABSENT]
        return value if self.scalars else ABSENT

    @cached_property
    def _members(self) -> dict[str, "Allowlist"]:
        return {name: self._named(name) for name in self._names}

    @abstractmethod
    def _named(self, name: str) -> "Allowlist": ...

    @abstractmethod
    def _unnamed(self, key: str) -> "Allowlist | None": ...

    @cached_property
    def _items(self) -> "Allowlist":
        return self


class Fields(Allowlist):
    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = set(paths)
        self.whole = () in self._paths
        # Some systems flatten their keys, so that `user.name` is one key.
        self._paths |= {(".".join(path),) for path in self._paths if len(path) > 1}
        names = {path[0] for path in self._paths if path}
        super().__init__(names, names_are_all=ANY_KEY not in names)

    def _named(self, name: str) -> "Fields":
        return Fields(path[1:] for path in self._paths if path[0] in (name, ANY_KEY))

    def _unnamed(self, key: str) -> Allowlist:
        return self._members[ANY_KEY]


class Declared(Allowlist):
    """The fields that any of some schemas declare. An object for which they declare none passes whole."""

    scalars = True

    def __init__(self, root: JsonObject, schemas: Iterable[Json] | None = None) -> None:
        self._root = root
        self._schemas = list(branches(root, [root] if schemas is None else schemas))
        names = [name for properties in self._all("properties") for name in properties]
        self._patterns = [(re.compile(p), s) for each in self._all("patternProperties") for p, s in each.items()]
        self._additional = [schema for schema in self._all("additionalProperties") if schema is not False]
        self._item_schemas = self._all("items") + self._all("prefixItems")
        if not (names or self._patterns or self._all("additionalProperties") or self._item_schemas):
            self.whole = True
        elif names or self._patterns:
            # `additionalProperties: true` is only the default written out. It declares no field.
            self._additional = [schema for schema in self._additional if schema not in (True, {})]
        elif any(schema.get("type") == "object" for schema in self._schemas) and not self._all("additionalProperties"):
            self._additional = [True]
        self._by_patterns: dict[tuple[bool, ...], Declared | None] = {}
        super().__init__(names, names_are_all=not (self._patterns or self._additional))

    def _all(self, keyword: str) -> list[Json]:
        return [schema[keyword] for schema in self._schemas if keyword in schema]

    def _named(self, name: str) -> "Declared":
        return Declared(self._root, [properties[name] for properties in self._all("properties") if name in properties])

    def _unnamed(self, key: str) -> "Declared | None":
        matches = tuple(bool(pattern.search(key)) for pattern, _ in self._patterns)
        if matches not in self._by_patterns:
            schemas = [
                s for (_, s), matched in zip(self._patterns, matches, strict=True) if matched
            ] or self._additional
            self._by_patterns[matches] = Declared(self._root, schemas) if schemas else None
        return self._by_patterns[matches]

    @cached_property
    def _items(self) -> "Declared":
        return Declared(self._root, self._item_schemas) if self._item_schemas else self


def without(value: Json, path: Path) -> Json:
    """`value` less one field: the very same object if it has none."""
    if isinstance(value, list):
        items = [without(item, path) for item in value]
        return items if any(new is not old for new, old in zip(items, value, strict=True)) else value
    if not isinstance(value, dict):
        return value
    changed = {}
    for key in value if path[0] == ANY_KEY else value.keys() & path[:1]:
        rest = without(value[key], path[1:]) if path[1:] else ABSENT
        if rest is not value[key]:
            changed[key] = rest
    return {key: member for key, member in (value | changed).items() if member is not ABSENT} if changed else value


def result_shape(capability: Capability) -> JsonObject | None:
    """The schema of what the allowlist lets through, as clients are shown it.

    It requires nothing and constrains no value, as the allowlist drops fields and clients check formats differently.
    """
    root, spec = capability.output_schema, capability.result
    if not root:
        return None
    fields = Fields([()] if spec.fields is None else (path.keys for path in spec.fields))
    kept = ("description",) if spec.redact else ("description", "type")  # whatever is redacted becomes text
    followed: set[str] = set()  # each reference once, so that a shape is no larger than its schema

    def is_allowed(path: Path) -> bool:
        probe: Json = reduce(lambda inner, key: {key: inner}, reversed(path), None)  # type: ignore[arg-type, return-value]
        return bool(fields.apply(probe) == probe)

    def shape(schema: Json, path: Path) -> JsonObject:
        if not isinstance(schema, dict):
            return {}
        shown = {}
        if "$ref" in schema and schema["$ref"] not in followed:
            followed.add(schema["$ref"])
            shown = shape(target_of(root, schema), path)
        shown |= {keyword: schema[keyword] for keyword in kept if keyword in schema}
        if "items" in schema and "prefixItems" not in schema:
            shown["items"] = shape(schema["items"], path)
        for name, member in schema.get("properties", {}).items():
            if is_allowed((*path, name)):
                shown.setdefault("properties", {})[name] = shape(member, (*path, name))
        return shown

    return shape(root, ())
