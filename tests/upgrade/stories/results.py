"""Kept results, jobs, and what was spent of each limit."""

from tests.support.processes import eventually


def kept_result(before):
    rows = [{"id": number, "note": f"备注 {number}"} for number in range(2000)]
    before.on("/orders", rows)
    ref = before.call("orders.get").ref
    after = yield
    assert after.sdk("fetch", ref, full=True).data == rows
    assert after.sdk("fetch", ref, "[1999].note").data == "备注 1999"
    assert after.within("someone-else").sdk("fetch", ref).code
    assert len(after.sent("/orders")) == 1


def job(before):
    before.on("/place", {"id": "export-1"})
    before.on("/orders", {"state": "running"})
    handle = before.handle("orders.export", idempotency_key="export")
    after = yield
    after.on("/orders", {"state": "done", "file": "orders.csv"})
    assert after.data("reach.wait", {"job": handle}) == "orders.csv"
    assert after.sent("/orders")[-1].path.endswith("/export-1") and len(after.sent("/place")) == 1


def budgets(before):
    def spent(side):
        listed = side.records("budget", "--run-id", side.scope, "--context", f"user={side.scope}", agent="support")
        return [(float(budget["spent"]), float(budget["left"])) for budget in listed]

    before.data("orders.priced")
    eventually(lambda: spent(before) == [(0.25, 0.75), (0.25, 0.25)], "the lease to be settled")
    after = yield
    assert spent(after) == [(0.25, 0.75), (0.25, 0.25)]
    assert [after.call("orders.priced").code for _ in range(2)] == ["", "BUDGET_EXCEEDED"]


def rate_limit(before):
    before.data("orders.limited")
    after = yield
    assert [after.call("orders.limited").code for _ in range(2)] == ["", "RATE_LIMITED"]


def quota(before):
    before.data("orders.credit", {"amount": 70})
    after = yield
    assert [after.call("orders.credit", {"amount": amount}).code for amount in (31, 30)] == ["BUDGET_EXCEEDED", ""]
