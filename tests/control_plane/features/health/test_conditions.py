import json
import time

import pytest

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.core.audit.record import Record
from agent_reach.core.policy.pauses import Pause
from agent_reach.v1.fleet_pb2 import SidecarState
from control_plane.features.audit.database import open_database
from control_plane.features.audit.store import AuditStore
from control_plane.features.health.conditions import Obstacles, by_recent_calls

CALLS = {
    ".": ("STATUS_OK", "", {}),
    "c": ("STATUS_OK", "", {"cache": "hit"}),
    "b": ("STATUS_DEGRADED", "", {"fallback": "last_good", "summary": "shop answered 503."}),
    "X": ("STATUS_ERROR", "UNAVAILABLE", {"message": "shop is down: its breaker is open."}),
    "n": ("STATUS_ERROR", "UPSTREAM_ERROR", {"message": "shop answered 404.", "declined": True}),
    "i": ("STATUS_ERROR", "INVALID_PARAMS", {}),
    "r": ("STATUS_DENIED", "NOT_ALLOWED", {}),
}
# Each capability's calls, oldest first, with its state and a part of the reason.
STORIES = {
    "." * 400 + "X" * 15: ("failing", "its breaker is open"),
    "X" * 100 + "." * 20: ("healthy", ""),
    "b" * 9: ("on fallback", "last 9 calls were answered by a fallback"),
    "..n": ("healthy", ""),
    "n" * 10: ("unsteady", "declined its last 10 calls"),
    "....X..": ("unsteady", "1 of its last 7 calls failed"),
    ".X.X.X.X.X": ("failing", "5 of its last 10"),
    "XXXXXXX...": ("unsteady", "7 of its last 10"),
    "..XXX" + "c" * 20 + "ri" * 60: ("failing", "last 3 calls failed"),
    "rrii": None,
}


def test_a_capability_is_judged_by_its_newest_calls_that_say_anything_of_its_upstream(tmp_path):
    store, now = AuditStore(open_database("", tmp_path)), time.time_ns() // 1000
    store.database.migrate()
    records = [
        Record(now - age * 5 * 10**6, "", story, status, code, 0, 1, "t", "{}", "", json.dumps(details), kind="query")
        for story in STORIES
        for age, (status, code, details) in enumerate(map(CALLS.get, reversed(story)), 1)
    ]
    store.append("support", "1", records)
    store.fold()
    judged = by_recent_calls(store)
    store.engine.dispose()

    assert {story: each.state for story, each in judged.items()} == {
        key: told[0] for key, told in STORIES.items() if told
    }
    assert [story for story, each in judged.items() if STORIES[story][1] not in each.reason] == []


@pytest.mark.parametrize(
    ("pauses", "outages", "sidecar", "condition"),
    [
        ([Pause("actions"), Pause("agent", "support")], {}, {}, None),
        (
            [Pause("connector", "shop", "Moving.", "lead")],
            {},
            {},
            ("paused", "lead paused the connector shop: Moving."),
        ),
        ([], {}, {"disabled": {"orders.get": "no driver"}}, ("disabled", "It cannot be started: no driver")),
        ([], {"shop": "KEY is not set"}, {}, ("down", "shop cannot be called: KEY is not set.")),
        ([], {}, {"down": {"shop": "its breaker is open"}}, ("down", "shop cannot be called: its breaker is open.")),
    ],
)
def test_what_stops_a_capability_is_known_without_a_call(pauses, outages, sidecar, condition):
    catalog = Catalog(capabilities={"orders.get": Capability(kind="query", description="Read.", connector="shop")})
    assert Obstacles(catalog, pauses, outages, [SidecarState(**sidecar)]).condition("orders.get") == condition
