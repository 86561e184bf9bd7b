"""What differs between two catalog documents."""

from collections.abc import Iterator
from typing import NamedTuple

from agent_reach.common.exact_json import Json, JsonObject, canonical
from agent_reach.templates import ABSENT


class Difference(NamedTuple):
    place: str
    before: Json  # ABSENT when it was added
    after: Json  # ABSENT when it was removed


def differences(before: JsonObject, after: JsonObject, prefix: str = "") -> Iterator[Difference]:
    for key in {**before, **after}:
        old, new = before.get(key, ABSENT), after.get(key, ABSENT)
        if old is ABSENT or new is ABSENT:
            yield Difference(prefix + key, old, new)
        elif canonical(old) == canonical(new):
            continue
        elif isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new, f"{prefix}{key}.")
        else:
            yield Difference(prefix + key, old, new)
