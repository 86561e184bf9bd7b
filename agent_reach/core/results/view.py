"""A part of a result in the result's own shape, with a note of everything that it lacks."""

from dataclasses import dataclass
from itertools import islice

from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.results.outline import Field, Outline
from agent_reach.core.results.records import MOST_FIELDS, Records

_LONGEST_EXACT_TEXT = 600
_SCALARS_AN_ITEM = 4  # a list of plain values is cheap, and may be a row of a table


@dataclass(frozen=True)
class Plan:
    records: int
    fields: int | None  # how many, by rank; None for all, even those that the outline has not seen
    items: int  # of any other list
    text: int  # characters of a string


class TooMuch(Exception):
    """The view holds more values than there are tokens."""


def size_of_text(text: str) -> str:
    lines = text.count("\n") + (not text.endswith("\n"))
    return f"{len(text)} characters" + (f", {lines} lines" if lines >= 10 else "")


class View:
    def __init__(
        self, value: Json, records: Records | None, outline: Outline, offset: int, plan: Plan, token_budget: int
    ):
        self._records, self._outline, self._offset, self._plan, self._tokens_left = (
            records,
            outline,
            offset,
            plan,
            token_budget,
        )
        self.left_out: dict[Path, int] = {}  # with the rank
        self.cut: dict[Path, str] = {}  # with the whole size
        self.data = self._show(value, outline.envelope)

    def _show(self, value: Json, field: Field) -> Json:
        self._tokens_left -= 1
        if self._tokens_left < 0:
            raise TooMuch
        if isinstance(value, str):
            return self._show_text(value, field)
        if not isinstance(value, (dict, list)):
            return value
        if self._records and value is self._records.container:
            return self._show_some(value, self._offset, self._plan.records, self._outline.record)
        if isinstance(value, dict) and ANY_KEY not in field.children and len(value) <= MOST_FIELDS:
            return self._show_fields(value, field)
        most = self._plan.items * (1 if field.children else _SCALARS_AN_ITEM)
        if len(value) > most:
            self.cut.setdefault(field.path, f"{len(value)} items")
        return self._show_some(value, 0, most, field.children.get(ANY_KEY, field))

    def _show_text(self, text: str, field: Field) -> str:
        most = max(self._plan.text, _LONGEST_EXACT_TEXT) if field.exact else self._plan.text
        if len(text) <= most:
            return text
        field.cut_size = field.cut_size or size_of_text(text)
        self.cut.setdefault(field.path, field.cut_size)
        return text[:most] + "…"

    def _show_some(self, items: list[Json] | JsonObject, start: int, count: int, field: Field) -> Json:
        if isinstance(items, list):
            return [self._show(item, field) for item in items[start : start + count]]
        return {key: self._show(item, field) for key, item in islice(items.items(), start, start + count)}

    def _show_fields(self, value: JsonObject, field: Field) -> JsonObject:
        shown = {}
        for key, member in value.items():
            child = field.children.get(key) or Field((*field.path, key))
            if self._plan.fields is None or child.rank < self._plan.fields:
                part = self._show(member, child)
                if part != {} or not member:  # an object that lost all its fields must not look empty
                    shown[key] = part
            else:
                self.left_out[child.path] = child.rank
        return shown
