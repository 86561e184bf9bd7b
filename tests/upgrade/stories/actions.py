"""Approvals, claims and stored outcomes."""

from tests.support.processes import eventually

REFUND = {"id": "订单-7", "amount": 12.5}


def _drop_the_reply(request):
    request.transport.abort()
    return {}


def pending_approval(before):
    identifier = before.call("orders.refund", REFUND).data["approval_id"]
    (listed,) = before.records("approvals", id=identifier)
    after = yield
    assert len(after.records("approvals", **listed)) == 1
    assert (listed["params"], listed["context"]) == (REFUND, {"user": after.scope})
    assert after.call("orders.refund", REFUND).data["approval_id"] == identifier
    after.reach("approvals", "approve", identifier)
    assert after.call("orders.refund", REFUND).status == "OK"
    assert after.call("orders.refund", REFUND).code == "APPROVAL_REQUIRED"
    assert [request.json for request in after.sent("/place")] == [{"amount": 12.5}]


def decided_approvals(before):
    ids = {name: before.call("orders.refund", {"id": name}).data["approval_id"] for name in ("yes", "no", "spent")}
    before.reach("approvals", "approve", ids["yes"])
    before.reach("approvals", "deny", ids["no"], "--note", "Ask for a receipt.")
    before.reach("approvals", "approve", ids["spent"])
    before.data("orders.refund", {"id": "spent"})
    after = yield
    states = [after.data("reach.approval", {"id": identifier})["state"] for identifier in ids.values()]
    assert states == ["approved", "denied", "used"]
    assert after.call("orders.refund", {"id": "yes"}).status == "OK"
    denied = after.call("orders.refund", {"id": "no"})
    assert denied.code == "NOT_ALLOWED" and "Ask for a receipt." in denied.text
    assert len(after.sent("/place")) == 2


def stored_outcome(before):
    first = before.data("orders.place", REFUND, idempotency_key="order-1")
    after = yield
    assert after.data("orders.place", REFUND, idempotency_key="order-1") == first
    assert after.call("orders.place", {"id": "another"}, idempotency_key="order-1").code == "KEY_REUSED"
    assert len(after.sent("/place")) == 1


def unknown_action(before):
    before.on("/place", _drop_the_reply)
    assert before.call("orders.place", REFUND, idempotency_key="lost").code == "OUTCOME_UNKNOWN"
    (listed,) = eventually(lambda: before.records("actions", run_id=before.scope, state="unknown"))
    eventually(lambda: before.records("inbox", subject=listed["id"]), "its notice")
    after = yield
    after.on("/place", {})
    assert after.records("actions", run_id=after.scope) == [listed]
    assert listed["params"] == REFUND
    for key in ("lost", "another", ""):
        assert after.call("orders.place", REFUND, idempotency_key=key).code == "OUTCOME_UNKNOWN"
    assert len(after.sent("/place")) == 1
    after.reach("actions", "settle", listed["id"], "--not-applied")
    assert after.call("orders.place", REFUND, idempotency_key="lost").status == "OK"
    eventually(lambda: not after.records("inbox", subject=listed["id"]), "its notice to close")


def outcome_that_its_caller_never_got(before):
    before.on("/place", _drop_the_reply)
    assert before.call("orders.place", idempotency_key="late").code == "OUTCOME_UNKNOWN"
    (listed,) = eventually(lambda: before.records("actions", run_id=before.scope, state="unknown"))
    before.reach("actions", "settle", listed["id"], "--applied")
    after = yield
    assert after.call("orders.place").status != "OK"
    assert len(after.sent("/place")) == 1


def running_action(before):
    before.hold("/place")
    before.call("stock.take", {"id": "held"}, idempotency_key="running", timeout=300, wait=False)
    eventually(lambda: before.sent("/place"), "the request")
    (listed,) = before.records("actions", run_id=before.scope, state="running")
    after = yield
    assert after.records("actions", run_id=after.scope) == [listed]
    eventually(lambda: after.call("stock.take", {"id": "held"}, timeout=0.5).code == "IN_PROGRESS", "a refusal")
    assert len(after.sent("/place")) == 1

    def is_cached(item):
        requests = len(after.sent("/orders"))
        after.data("stock.level", {"id": item})
        return len(after.sent("/orders")) == requests

    eventually(lambda: is_cached("free"), "the cache to be in use")
    assert not is_cached("held") and not is_cached("held")


def cached_result(before):
    before.on("/orders", 5)
    assert before.data("stock.level") == 5
    after = yield
    after.on("/orders", 4)
    after.data("stock.take")
    eventually(lambda: before.data("stock.level") == 4, "the other sidecar to drop its result")


def report_of_lost_writes(before):
    store, senders = before.site.store, "reach:{actions}:sender:*"
    others = set(store.keys(senders))
    before.data("orders.place", agent="intern")

    def is_refused():
        for key in set(store.keys(senders)) - others:
            store.delete(key)
        return before.call("orders.place", agent="intern", repeat=True).code

    eventually(is_refused, "the sidecar to miss its writes")
    eventually(lambda: before.records("inbox", kind="writes_lost"), "the notice")
    after = yield
    assert [notice["agent"] for notice in after.records("inbox", kind="writes_lost")] == ["intern"]
    assert "Actions run again" in after.reach("actions", "acknowledge-loss")
    eventually(lambda: not after.records("inbox", kind="writes_lost"), "the notice to close")
