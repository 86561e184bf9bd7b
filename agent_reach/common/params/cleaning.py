"""Mends the slips that a model makes in parameters, where the schema leaves only one reading.

- Free text is never changed, unless a rule of the catalog names it.
- No value is changed in place, and one with nothing to mend is returned as the very same object.
- A schema is read as far as values go into it, and each part of it once, so a recursive one takes bounded memory.
"""

from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import TypeAlias

from agent_reach.common.exact_json import Json, JsonObject, deeper_than
from agent_reach.common.params.reading import MAX_PARAMS_DEPTH, decode
from agent_reach.common.params.shapes import Shape, is_whole, kind_of

Path: TypeAlias = tuple[str, ...]  # the names that lead to a field
Rule: TypeAlias = Callable[[Json], Json]  # takes a string or a number

_INVISIBLE = "\u200b\u2060\ufeff"
_SPACES = _INVISIBLE + "".join(filter(str.isspace, map(chr, range(0x3001))))


def trimmed(text: str) -> str:
    return text.strip(_SPACES)


class Cleaning:
    """`identifiers` are trimmed whatever their schema, and the parameters in `untouched` are left alone."""

    def __init__(
        self,
        schema: JsonObject,
        rules: Mapping[Path, Rule] | None = None,
        identifiers: Collection[Path] = (),
        untouched: Collection[str] = (),
    ) -> None:
        self.schema, self.rules, self.identifiers, self._untouched = schema, rules or {}, identifiers, untouched
        named = [*self.rules, *identifiers, *((name,) for name in untouched)]
        self._ways = {path[:end] for path in named for end in range(len(path) + 1)} or ()
        self._places: dict[tuple[Path | int | None, ...], _Place] = {}
        self._root: _Place | None = None

    def apply(self, params: JsonObject) -> JsonObject:
        self._root = self._root or self.place([self.schema], ())
        return self._root.clean_members(params, 1)

    def place(self, schemas: list[Json], path: Path | None) -> "_Place":
        """`path` is None for a place that no rule is at or below."""
        if path not in self._ways:
            path = None
        elif path and path[0] in self._untouched:
            schemas, path = [], None
        key = (path, *map(id, schemas))
        if key not in self._places:
            self._places[key] = _Place(self, Shape(self.schema, schemas), path)
        return self._places[key]


class _Place:
    def __init__(self, cleaning: Cleaning, shape: Shape, path: Path | None) -> None:
        self._cleaning, self._shape, self._path = cleaning, shape, path
        self._members: dict[str, _Place] = {}
        self._rule = cleaning.rules.get(path) if path else None
        self._trims = "text" not in shape.kinds or path in cleaning.identifiers

        # The classes of value that can need nothing here. They cost one look-up.
        self._settled: set[type] = {bool} if self._rule else {bool, int}
        if "null" in shape.kinds:
            self._settled.add(type(None))
        if not (self._rule or self._trims):
            self._settled.add(str)

    def clean_members(self, value: JsonObject, depth: int) -> JsonObject:
        cleaned = value
        for name, member in value.items():
            place = self._members.get(name) or self._member(name)
            if type(member) in place._settled:
                continue
            if member is None and name in self._shape.members and name not in self._shape.required:
                cleaned = dict(value) if cleaned is value else cleaned
                del cleaned[name]
            elif (mended := place._clean(member, depth)) is not member:
                cleaned = dict(value) if cleaned is value else cleaned
                cleaned[name] = mended
        return cleaned

    def _member(self, name: str) -> "_Place":
        if name not in self._shape.members:
            return self._cleaning.place([each for each in self._shape.other_members if each], None)
        path = None if self._path is None else (*self._path, name)
        place = self._members[name] = self._cleaning.place(self._shape.members[name], path)
        return place

    def _clean(self, value: Json, depth: int) -> Json:
        if isinstance(value, str) and not self._shape.takes_string:
            value = self._decoded(value, depth)
        if isinstance(value, dict):
            return self.clean_members(value, depth + 1)
        if isinstance(value, list):
            return self._clean_items(value, depth + 1)
        if self._rule and type(value) in (str, int, Decimal):
            value = self._rule(value)
            if isinstance(value, str) and not self._shape.takes_string:
                value = self._decoded(value, depth)
        if isinstance(value, str):
            return self._trimmed(value) if self._trims and self._shape.takes_string else value
        return int(value) if "fraction" not in self._shape.kinds and self._takes_as_integer(value) else value

    def _clean_items(self, items: list[Json], depth: int) -> list[Json]:
        place = self._cleaning.place(self._shape.items, self._path)
        if place._settled.issuperset(map(type, items)):
            return items
        cleaned = [place._clean(item, depth) for item in items]
        return items if all(new is old for new, old in zip(cleaned, items, strict=True)) else cleaned

    def _trimmed(self, text: str) -> str:
        short = trimmed(text)
        return text if len(short) == len(text) or self._shape.prefers(text, short) else short

    def _decoded(self, text: str, depth: int) -> Json:
        """The value that the text spells, if that is of a kind that the schema takes."""
        try:
            value = decode(trimmed(text.lower() if text in ("True", "False") else text))
        except ValueError:
            return text
        fits = kind_of(value) in self._shape.kinds or self._takes_as_integer(value)
        return value if fits and not deeper_than(value, MAX_PARAMS_DEPTH - depth) else text

    def _takes_as_integer(self, value: Json) -> bool:
        return "integer" in self._shape.kinds and is_whole(value)
