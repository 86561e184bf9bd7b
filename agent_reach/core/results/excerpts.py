"""The parts of a kept result that a fetch can ask for besides a page: what matches a text, and a range of lines.

A place is written as a path, then `:12` for a line or `@4000` for a character's offset. Lines count from 1.
"""

import re
from collections.abc import Iterator
from itertools import islice

from agent_reach.catalog.paths import spell
from agent_reach.common.exact_json import Json, JsonObject, as_text, encode
from agent_reach.core.results.field_order import LONG_TEXT, Kind, Ranking
from agent_reach.core.results.outline import Outline
from agent_reach.core.results.records import Records, find_records, is_map
from agent_reach.core.results.tokens import fits, largest, shorten
from agent_reach.core.results.trimming import Gated, page_of_text
from agent_reach.core.results.view import Plan, View

LINES = re.compile(r"\s*(\d{1,9})\s*(?:([-:,])\s*(\d{1,9})?\s*)?")
_LONGEST_LINE = 2 * LONG_TEXT
_AROUND = 80  # characters on each side of a match in a longer line
_LEAST_TOKENS_A_MATCH = 4
_MOST_FIELDS_MATCHED = 3  # that are shown of one record

Place = tuple[str | int, ...]


def lines_of(value: Json, wanted: str, tokens: int) -> Gated:
    """Whole lines of the longest text in `value`. Raises `ValueError`, with the cause."""
    place, text, first, last = _range(value, wanted)
    lines, within = _split(text), f" in {_spelled(place)}" if place else ""

    def page(count: int) -> Gated:
        end = first + count - 1
        said = f"Lines {first}-{end} of {len(lines)}{within}."
        rest = f' Next lines: "{end + 1}-{last}".' if end < last else ""
        return Gated(encode("".join(lines[first - 1 : end])), said + rest, end < last)

    if count := largest(0, last - first + 1, lambda count: page(count).fits(tokens)):
        return page(count)
    said = f"Line {first} is too long: go on by offset" + (f", with path {_spelled(place)}." if place else ".")
    part = page_of_text(text, sum(map(len, lines[: first - 1])), tokens - len(said) // 2)
    return Gated(part.data_json, f"{said} {part.summary}", truncated=True)


def matches_in(value: Json, wanted: str, lines: str, offset: int, tokens: int) -> Gated:
    """Each match under its place, from the one at `offset`. With `lines`, only those in that range."""
    search = _Search(value, wanted)
    found = search.in_lines(lines) if lines else search.everywhere()
    skipped = sum(1 for _ in islice(found, offset))
    listed = list(islice(found, tokens // _LEAST_TOKENS_A_MATCH))
    total = skipped + len(listed) + sum(1 for _ in found)
    said = search.summary(total)
    shown: list[tuple[str, Json]] = []

    def page(count: int) -> Gated:
        shown.extend(search.shown(each) for each in listed[len(shown) : count])
        end = offset + count
        rest = f" Showing {count}. Next offset: {end}." if end < total else ""
        return Gated(encode(dict(shown[:count])), said + rest, end < total)

    count = largest(0, len(listed), lambda count: page(count).fits(tokens))
    if listed and not count:  # its place is enough to go on with
        shown[0], count = (shorten(shown[0][0], tokens // 3), "…"), 1
    return page(count)


Match = tuple[str, Json] | tuple[int, list[Place]]  # a place and its text, or a record's row and where it matches


class _Search:
    def __init__(self, value: Json, wanted: str) -> None:
        self._value, self._pattern = value, re.compile(re.escape(wanted), re.IGNORECASE)
        records = find_records(value)
        # A map's keys are better places than its rows' numbers, and a plain value needs no label.
        is_listed = records and isinstance(records.container, list) and any(isinstance(r, dict) for r in records.rows)
        self._records = records if is_listed else None
        self._matching_rows = 0
        self._leading: tuple[Outline, Plan] | None = None

    def summary(self, total: int) -> str:
        said = "No match." if not total else "1 match." if total == 1 else f"{total} matches."
        if self._records and total == self._matching_rows:
            return f"{total} of {len(self._records.container)} records match."
        if self._records and self._matching_rows:
            return f"{said[:-1]}, in {self._matching_rows} of {len(self._records.container)} records."
        return said

    def in_lines(self, wanted: str) -> Iterator[Match]:
        place, text, first, last = _range(self._value, wanted)
        self._records = None
        return (match for line, match in self._in_text(place, text) if first <= line <= last)

    def everywhere(self) -> Iterator[Match]:
        """A field's name counts only if no value matches, or `closed` would find every record with a `closed_at`."""
        is_found = False
        for match in self._walk(self._value, (), names=False):
            is_found = True
            yield match
        if not is_found:
            yield from self._walk(self._value, (), names=True)

    def shown(self, match: Match) -> tuple[str, Json]:
        if isinstance(match[0], str):
            return match
        assert self._records is not None
        row, places = match
        record = self._records.rows[row]
        label = self._label(record)
        known = list(_leaves(label, ()))
        matched = [(place, _brief(_at(record, place))) for place in places[:_MOST_FIELDS_MATCHED]]
        others = {spell(place): value for place, value in matched if (place, value) not in known}
        return spell((*self._records.place, row)), label | others

    def _walk(self, value: Json, place: Place, *, names: bool) -> Iterator[Match]:
        if self._records and value is self._records.container:
            for row, record in enumerate(value):
                yield from self._in_record(row, record, (*place, row), names=names)
        elif isinstance(value, dict | list):
            keys_are_data = isinstance(value, dict) and is_map(value)
            for key, member in _members(value):
                if (names or keys_are_data) and isinstance(key, str) and self._pattern.search(key):
                    yield spell((*place, key)), _brief(member)
                else:
                    yield from self._walk(member, (*place, key), names=names)
        elif _is_long(value):
            yield from (match for _, match in self._in_text(place, value))
        elif value is not None and self._pattern.search(as_text(value)):
            yield spell(place), value

    def _in_record(self, row: int, record: Json, place: Place, *, names: bool) -> Iterator[Match]:
        """The record, and after it each matching line of its long texts."""
        leaves = [
            (at, leaf)
            for at, leaf in _leaves(record, ())
            if self._pattern.search(spell(at) if names else "" if leaf is None else as_text(leaf))
        ]
        if leaves:
            self._matching_rows += 1
            yield row, [at for at, leaf in leaves if names or not _is_long(leaf)]
            for at, leaf in leaves:
                if _is_long(leaf) and not names:
                    yield from (match for _, match in self._in_text((*place, *at), leaf))

    def _in_text(self, place: Place, text: str) -> Iterator[tuple[int, tuple[str, Json]]]:
        """Each with the number of its line."""
        path, line, start, end, position = spell(place), 0, 0, -1, 0
        while found := self._pattern.search(text, position):
            if found.start() > end:
                line += text.count("\n", end + 1, found.start()) + 1
                start = text.rfind("\n", 0, found.start()) + 1
                end = len(text) if (end := text.find("\n", found.start())) < 0 else end
            if end - start <= _LONGEST_LINE:
                position = end + 1
                yield line, (f"{path}:{line}".removeprefix(":"), text[start:end].removesuffix("\r"))
            else:
                begin = max(start, found.start() - _AROUND)
                position = max(found.end(), min(end, found.end() + _AROUND))
                yield line, (f"{path}:{line}@{begin}".removeprefix(":"), text[begin:position])
                position = max(found.end(), position - len(found[0]) + 1)

    def _label(self, record: Json) -> JsonObject:
        """The fields that say which record this is."""
        if self._leading is None:
            outline = Outline(self._value, self._records, 0)
            ranking = Ranking(outline, self._records)
            is_narrow = ranking.through(Kind.FILLER) == ranking.through(Kind.DETAIL)
            fields = ranking.through(Kind.FILLER if is_narrow else Kind.STATE)
            self._leading = outline, Plan(1, fields, items=3, text=LONG_TEXT)
        outline, plan = self._leading
        alone = [record]
        label = View(alone, Records((), alone), outline, 0, plan, token_budget=1 << 30).data[0]
        return label if isinstance(label, dict) else {}


def _range(value: Json, wanted: str) -> tuple[Place, str, int, int]:
    """The longest text, with its place, and the first and last of the wanted lines that it has."""
    numbers = LINES.fullmatch(wanted)
    if numbers is None:
        raise ValueError('lines: write a range, such as "120-180"')
    texts = ((at, leaf) for at, leaf in _leaves(value, ()) if isinstance(leaf, str))
    place, text = max(texts, key=lambda each: ("\n" in each[1], len(each[1])), default=((), ""))
    if not text or (place and not _is_long(text)):
        raise ValueError("lines: there is no long text here. For records, give an offset")
    count = len(_split(text))
    first, last = max(1, int(numbers[1])), int(numbers[3] or (count if numbers[2] else numbers[1]))
    if not first <= min(last, count):
        raise ValueError(f"lines: {_spelled(place) or 'the text'} has lines 1-{count}")
    return place, text, first, min(last, count)


def _split(text: str) -> list[str]:
    """As editors and `grep -n` do: `splitlines` also ends a line at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _members(value: JsonObject | list[Json]) -> Iterator[tuple[str | int, Json]]:
    return iter(value.items()) if isinstance(value, dict) else enumerate(value)


def _leaves(value: Json, place: Place) -> Iterator[tuple[Place, Json]]:
    if isinstance(value, dict | list):
        for key, member in _members(value):
            yield from _leaves(member, (*place, key))
    else:
        yield place, value


def _at(value: Json, place: Place) -> Json:
    for key in place:
        value = value[key]
    return value


def _is_long(value: Json) -> bool:
    return isinstance(value, str) and (len(value) > _LONGEST_LINE or "\n" in value)


def _brief(value: Json) -> Json:
    return value if fits(encode(value), LONG_TEXT) else shorten(as_text(value), LONG_TEXT // 2)


def _spelled(place: Place) -> str:
    return shorten(spell(place), 30)
