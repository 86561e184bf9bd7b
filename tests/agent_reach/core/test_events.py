"""Which events a subscriber gets, and what has changed in a polled result."""

from decimal import Decimal

import pytest

from agent_reach.catalog.events import Changes
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.core.events import changes, labels_of, wanted_by


@pytest.mark.parametrize(
    ("given", "found", "matches"),
    [
        (70, "70", True),
        (70, Decimal("70.0"), True),
        (70, 7, False),
        ("a", ["b", "a"], True),
        (["a", "b"], "b", True),
        ([], "a", False),
        ("Ann", "ann", False),
        ("null", None, False),
        (Decimal("1e999999"), Decimal("1e999999"), True),
    ],
)
def test_a_parameter_matches_equal_values_only(given, found, matches):
    capability = Capability("subscription", "", input={"properties": {"a": {}, "b": {}}})
    labels = set(labels_of(capability, {}, {"a": found, "b": given}))
    assert all(labels.intersection(choices) for choices in wanted_by({"a": given})) == matches


def test_changes_are_found_by_key_and_the_first_poll_finds_none():
    spec = parse(Changes, {"capability": "q", "items": "rows", "key": "id"})
    found, before = changes(spec, {"rows": [{"id": 0, "v": 1}, {"id": 1}]}, None)
    assert found == []
    found, _ = changes(spec, {"rows": [{"id": 2}, {"id": 1}, {"v": 2, "id": 0}]}, before)
    assert found == [("added", {"id": 2}), ("changed", {"id": 0, "v": 2})]
    for bad in ({}, {"rows": [{}]}, {"rows": [{"id": 1}, {"id": 1}]}):
        with pytest.raises(ValueError):
            changes(spec, bad, before)


def test_without_a_key_the_whole_result_is_watched():
    spec = parse(Changes, {"capability": "q"})
    _, before = changes(spec, "green", None)
    assert [changes(spec, result, before)[0] for result in ("green", "red")] == [[], [("changed", "red")]]
