"""Workflows' journals, and the notes from which a run is rolled back."""

from aiohttp import web

from tests.support.processes import eventually

BOOKING = {"booking": "b-42"}


def _arrange(side):
    return side.call("meetings.arrange", {"room": "Fuji"}, idempotency_key="meeting")


def run_to_roll_back(before):
    before.on("/book", BOOKING)
    before.data("rooms.book")
    after = yield
    assert after.data("reach.rollback")["undone"] == [{"capability": "rooms.book"}]
    assert [request.path for request in after.sent("/cancel")] == [f"/cancel/{after.scope}/b-42"]


def finished_workflow(before):
    before.on("/book", BOOKING)
    first = _arrange(before)
    assert first.status == "OK"
    after = yield
    assert _arrange(after).data == first.data
    assert len(after.sent("/book")) == len(after.sent("/place")) == 1


def flagged_workflow(before):
    before.on("/book", BOOKING)
    for refusing in ("/place", "/cancel"):
        before.on(refusing, lambda request: web.Response(status=409))
    assert _arrange(before).data["not_undone"]
    (listed,) = eventually(lambda: before.records("workflows", run_id=before.scope, state="flagged"))
    after = yield
    assert len(after.records("workflows", **listed)) == 1
    after.on("/cancel", {})
    after.reach("workflows", "retry", listed["id"])
    eventually(lambda: not after.records("workflows", run_id=after.scope), "the undo")
    assert [request.path for request in after.sent("/cancel")] == [f"/cancel/{after.scope}/b-42"] * 2


def half_done_workflow(before):
    before.on("/book", BOOKING)
    confirmed = before.hold("/orders")
    handle = before.handle("meetings.arrange", {"room": "Fuji"}, idempotency_key="meeting")
    eventually(lambda: before.sent("/orders"), "the second step")
    after = yield
    confirmed.set()
    assert after.data("reach.wait", {"job": handle}, timeout=60) == BOOKING | {"lunch": f"/place/{after.scope}/b-42"}
    assert len(after.sent("/book")) == len(after.sent("/place")) == 1
