"""Which parts of a result are trusted, and where in it a value stands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_reach.catalog.paths import ANY_KEY, Path, spell
from agent_reach.catalog.results import FieldPath
from agent_reach.common.exact_json import Json
from agent_reach.core.untrusted.values import Wording, scalars_in

_PLAIN_KEY = re.compile(r"[\w-]{1,30}", re.ASCII)
_SHOWN_KEYS = 6


class Split(NamedTuple):
    trusted: list[Json]  # whole fields, each of which `scalars_in` takes apart
    has_untrusted: bool


def split(trusted: bool | Sequence[FieldPath], data: Json) -> Split:
    """A key that no path names is untrusted content too, whatever it holds."""
    if trusted is True:
        return Split([data], has_untrusted=False)
    if not trusted:
        return Split([], has_untrusted=data not in (None, "", [], {}))
    found: list[Json] = []
    return Split(found, _gather(data, [path.keys for path in trusted], found))


def _gather(value: Json, paths: list[Path], found: list[Json]) -> bool:
    """Adds what the paths name to `found`, and returns whether `value` holds anything else."""
    if () in paths:
        found.append(value)
        return False
    has_more = False
    if isinstance(value, list):
        for item in value:
            has_more |= _gather(item, paths, found)
    elif isinstance(value, dict):
        for key, member in value.items():
            deeper = [path[1:] for path in paths if path[0] in (key, ANY_KEY)]
            has_more |= not deeper or _gather(member, deeper, found)
    else:
        has_more = value is not None
    return has_more


def place_of(wanted: Json, data: Json) -> str | None:
    """The path of the first field in which the value stands whole. It is empty if that is the whole of `data`."""
    waiting: list[tuple[tuple[str | int, ...], Json]] = [((), data)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict | list):
            members = list(value.items() if isinstance(value, dict) else enumerate(value))
            waiting += [((*path, key), member) for key, member in reversed(members)]
        elif any(Wording(str(each)).has(wanted) for each in scalars_in(value)):
            return plain_path(path)
    return None


def plain_path(path: Sequence[str | int]) -> str:
    """For a reason that a person reads. An attacker may have chosen a key, so one that is no short name is left out."""
    return spell(key if isinstance(key, int) or _PLAIN_KEY.fullmatch(key) else ANY_KEY for key in path[:_SHOWN_KEYS])
