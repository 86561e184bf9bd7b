"""Which events a subscriber gets, and what is new or different in a polled result.

Parameters filter by labels. An event is labelled when it is stored, and one that lacks a label matches no filter.
"""

from decimal import Decimal

from agent_reach.catalog.events import Changes
from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json, JsonObject, as_text, canonical, digest

MAX_ITEMS = 10_000


def labels_of(capability: Capability, message: JsonObject, data: Json) -> list[str]:
    """`data` is the event that was extracted from `message`. Raises `ValueError` if an expression fails."""
    fields, places = data if isinstance(data, dict) else {}, capability.events.filter
    return [
        label
        for name in capability.parameters
        for label in _labels(name, places[name].search(message) if name in places else fields.get(name))
    ]


def labels_for(values: JsonObject) -> list[str]:
    return [label for labels in wanted_by(values) for label in labels]


def wanted_by(params: JsonObject) -> list[list[str]]:
    """An event must have one label of each list."""
    return [sorted(_labels(name, value)) for name, value in sorted(params.items()) if value is not None]


def _labels(name: str, value: Json) -> list[str]:
    """A list stands for any of its members. 7, 7.0 and "7" are one value."""
    members = value if isinstance(value, list) else [value]
    return [canonical([name, _spelled(member)]).decode() for member in members if member is not None]


def _spelled(value: Json) -> Json:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        digits = format(value, "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return value if isinstance(value, dict) else as_text(value)


def changes(
    spec: Changes, result: Json, before: dict[str, str] | None
) -> tuple[list[tuple[str, Json]], dict[str, str]]:
    """Each item that was "added" or "changed", and the next poll's `before`. The first poll finds no changes.

    Raises `ValueError` if the result has not the declared shape, so that a bad reply never reads as an empty list.
    """
    items = _keyed(spec, result)
    after = {key: digest(item) for key, item in items.items()}
    if before is None:
        return [], after
    different = (key for key in items if before.get(key) != after[key])
    return [("changed" if key in before else "added", items[key]) for key in different], after


def _keyed(spec: Changes, result: Json) -> dict[str, Json]:
    if spec.key is None:
        return {"": result}
    items = spec.items.search(result) if spec.items else result
    if not isinstance(items, list):
        raise ValueError("the result is not a list, and 'items' must say where one is")
    if len(items) > MAX_ITEMS:
        raise ValueError(f"the result has more than {MAX_ITEMS:,} items")
    keyed = {digest(key): item for item in items if (key := spec.key.search(item)) is not None}
    if len(keyed) != len(items):
        raise ValueError(f"the key {spec.key} is missing from an item, or is the same for two")
    return keyed
