"""Finds the records of a result, whether it is a bare list, a list in an envelope, or a map keyed by id."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from itertools import islice

from agent_reach.catalog.expressions import is_number
from agent_reach.catalog.paths import Path
from agent_reach.common.exact_json import Json, JsonObject, encode

MOST_FIELDS = 2000  # an object with more keys is a map,
_MOST_OF_ONE_TYPE = 100  # and so is one with more values than this that are all of one type,
_FEWEST_ENTRIES = 10  # or with this many objects of one shape
_DEEPEST_ENVELOPE = 6
_SAMPLE = 3


@dataclass(frozen=True)
class Records:
    place: tuple[str | int, ...]
    container: list[Json] | JsonObject

    @property
    def rows(self) -> list[Json]:
        return self.container if isinstance(self.container, list) else list(self.container.values())


def is_map(value: JsonObject) -> bool:
    """Whether the keys are data rather than the names of fields."""
    if len(value) < _FEWEST_ENTRIES:
        return False
    if len(value) > MOST_FIELDS or (len(value) > _MOST_OF_ONE_TYPE and len(set(map(type, value.values()))) == 1):
        return True
    first, *others = islice(value.values(), _FEWEST_ENTRIES)
    return isinstance(first, dict) and all(isinstance(other, dict) and other.keys() == first.keys() for other in others)


def find_records(value: Json, *, largest: bool = False, place: tuple[str | int, ...] = ()) -> Records | None:
    """The list or map that makes up most of `value`. With `largest`, the largest one, however small."""
    if isinstance(value, list):
        # An envelope may hold a list of one time series or one sheet, with the records inside that.
        inner = find_records(value[0], place=(*place, 0)) if len(value) == 1 and not largest else None
        return inner if inner and len(inner.container) >= _FEWEST_ENTRIES else Records(place, value)
    if not isinstance(value, dict) or len(place) > _DEEPEST_ENVELOPE:
        return None
    if is_map(value):
        return Records(place, value)
    sizes = {key: _size(member) for key, member in value.items()}
    # An object with an id is a record in its own right, unless it is almost nothing but its list.
    enough = 0 if largest else (0.9 if "id" in value else 0.6) * sum(sizes.values())
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if sizes[key] >= enough and (found := find_records(value[key], largest=largest, place=(*place, key))):
            return found
    return None


def _size(value: Json) -> float:
    """About how many bytes a value takes, from a sample."""
    if isinstance(value, dict) and not is_map(value):
        return sum(len(key) + _size(member) for key, member in value.items())
    if isinstance(value, (dict, list)) and value:
        sample = list(islice(value.values() if isinstance(value, dict) else value, _SAMPLE))
        return len(encode(sample)) * len(value) / len(sample)
    return len(value) if isinstance(value, str) else 4


def column(rows: list[Json], path: Path) -> list[Json]:
    """Each row's value at `path`, or null."""
    for key in path:
        rows = [row.get(key) if isinstance(row, dict) else None for row in rows]
    return rows


def newest_first(value: Json, by: Path) -> Json:
    """A copy of `value` with its records in order of a date or number. Those that lack it come last."""
    records = find_records(value, largest=True)
    if records is None:
        return value
    rows, container = records.rows, records.container
    moments = list(map(_moment, column(rows, by)))
    order = sorted(range(len(rows)), key=moments.__getitem__, reverse=True)
    if isinstance(container, list):
        return _replaced(value, records.place, [rows[index] for index in order])
    keys = list(container)
    return _replaced(value, records.place, {keys[index]: rows[index] for index in order})


def _moment(value: Json) -> tuple[int, Json]:
    if is_number(value):
        return 2, value
    if not isinstance(value, str):
        return 0, 0
    if value.replace(".", "", 1).isdecimal():
        return 2, Decimal(value)
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(value)
            return 2, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 1, value


def _replaced(value: Json, place: tuple[str | int, ...], new: Json) -> Json:
    return value | {place[0]: _replaced(value[place[0]], place[1:], new)} if place else new
