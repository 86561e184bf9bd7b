"""Makes an input schema stand alone, and keeps it small however its document's schemas refer to each other.

The nearest referenced schemas are kept, up to a budget. Each is written once: in place if it is used once or is short,
and otherwise under `$defs`.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from agent_reach.cli.importers.draft import unique
from agent_reach.common.exact_json import JsonObject

BUDGET = 24_000  # characters of referenced schemas in one input
SHORT = 160  # characters of a schema that is repeated rather than named
MAX_INLINE_DEPTH = 16

_MAPS, _LISTS, _SINGLES = (
    ("properties", "patternProperties"),
    ("anyOf", "prefixItems"),
    ("items", "additionalProperties"),
)


Note = Callable[[str], None]


@dataclass
class Definition:
    schema: JsonObject  # it refers to others by `$ref`
    notes: list[str] = field(default_factory=list)


class Schemas(Protocol):
    def definition(self, reference: str) -> Definition: ...


def bundled(schema: JsonObject, schemas: Schemas, note: Note) -> JsonObject:
    return _Bundle(schemas, note).write(schema)


def _mapped(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """A copy of a schema, with each schema directly inside it changed."""
    result = dict(schema)
    for key, value in schema.items():
        if key in _MAPS:
            result[key] = {name: change(member) for name, member in value.items()}
        elif key in _LISTS:
            result[key] = [change(member) for member in value]
        elif key in _SINGLES and isinstance(value, dict):
            result[key] = change(value)
    return result


def _references(schema: JsonObject) -> list[str]:
    found = []

    def visit(member: JsonObject) -> JsonObject:
        if "$ref" in member:
            found.append(member["$ref"])
        return _mapped(member, visit)

    visit(schema)
    return found


class _Bundle:
    def __init__(self, schemas: Schemas, note: Note) -> None:
        self._schemas = schemas
        self._note = note
        self._kept: dict[str, JsonObject] = {}
        self._uses: Counter[str] = Counter()
        self._names: dict[str, str] = {}  # of those under `$defs`

    def write(self, schema: JsonObject) -> JsonObject:
        if left_out := list(self._choose(schema)):
            self._note(
                f"its input is too large to describe in full, so only the type is checked of {', '.join(left_out[:3])}"
                + (f" and {len(left_out) - 3} more" if len(left_out) > 3 else "")
            )
        result = self._written(schema, 0)
        definitions: JsonObject = {}
        while pending := [(reference, name) for reference, name in self._names.items() if name not in definitions]:
            definitions |= {name: self._written(self._kept[reference], 0) for reference, name in pending}
        return result | ({"$defs": definitions} if definitions else {})

    def _choose(self, schema: JsonObject) -> Iterator[str]:
        """Decides what is kept, breadth first, and yields the names of what is not."""
        waiting, room = deque(_references(schema)), BUDGET
        while waiting:
            reference = waiting.popleft()
            self._uses[reference] += 1
            if reference in self._kept:
                continue
            definition = self._schemas.definition(reference)
            kept, size = definition.schema, len(repr(definition.schema))
            if size > room and not _is_short(kept):
                kept = {key: kept[key] for key in ("type", "description") if key in kept}
                yield _name(reference)
            else:
                room -= size
                for message in definition.notes:
                    self._note(message)
            self._kept[reference] = kept
            waiting += _references(kept)

    def _written(self, schema: JsonObject, depth: int) -> JsonObject:
        if (reference := schema.get("$ref")) is None:
            return _mapped(schema, lambda member: self._written(member, depth + 1))
        target = self._kept[reference]
        # A cycle is entered from outside, so it always holds a schema that is used twice, and ends there.
        if _is_short(target) or (self._uses[reference] == 1 and depth < MAX_INLINE_DEPTH):
            return self._written(target, depth) | {key: value for key, value in schema.items() if key != "$ref"}
        if reference not in self._names:
            self._names[reference] = unique(_name(reference), self._names.values())
        return schema | {"$ref": f"#/$defs/{self._names[reference]}"}


def _is_short(schema: JsonObject) -> bool:
    return len(text := repr(schema)) <= SHORT and "$ref" not in text


def _name(reference: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", reference.rpartition("/")[2]) or "schema"
