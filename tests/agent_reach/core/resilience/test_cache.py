"""Which writes make which results stale."""

from decimal import Decimal

import pytest

from agent_reach.core.resilience.cache import MAX_SCOPES, Marks, Tags, digests, scopes_read, scopes_written

ORDER = Tags(["order:{id}"])


@pytest.mark.parametrize(
    ("read", "written", "stale"),
    [
        ({"id": 7}, {"id": 8}, False),
        ({"id": 7}, {"id": "7"}, True),
        ({"id": 7}, {"id": Decimal("7.0")}, True),
        ({"id": 7}, {"id": [7, 8]}, True),
        ({"id": 7}, {}, True),
        ({}, {"id": 8}, True),
    ],
)
def test_a_tag_that_cannot_be_spelled_stands_for_any(read, written, stale):
    marks = Marks()
    marks.written(scopes_written("api", digests(ORDER.render(written))))
    assert marks.is_fresh(scopes_read("api", ORDER.render(read)), 0) is not stale
    assert marks.is_fresh(scopes_read("other", ORDER.render(read)), 0)


def test_nothing_read_while_any_write_is_open_is_fresh():
    marks, read, written = Marks(), scopes_read("api", []), scopes_written("api", [])
    marks.open(written)
    marks.open(written)
    marks.close(written)
    during = marks.current
    assert not marks.is_fresh(read, during)
    marks.close(written)
    assert [marks.is_fresh(read, during), marks.is_fresh(read, marks.current)] == [False, True]


def test_forgetting_old_writes_revives_nothing():
    marks = Marks()
    for n in range(MAX_SCOPES + 1):
        marks.written(scopes_written("api", digests([str(n)])))
    assert not marks.is_fresh(scopes_read("api", ["0"]), 0)
