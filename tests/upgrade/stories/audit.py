"""Audit records, wherever they wait: in the database, in Redis, or in a sidecar's spool."""

import sqlite3

from tests.support.processes import eventually


def _spooled(side):
    return list((side.site.folder / "sidecars").rglob("*.batch"))


def _calls_counted(side):
    return side.records("report", "--capability", "orders.forgotten")[0]["total"]["calls"]


def batch_that_was_stored_and_is_still_in_the_spool(before):
    before.site.control_plane.stop()
    before.data("orders.get")
    files = {path: path.read_bytes() for path in eventually(lambda: _spooled(before), "the spool")}
    before.site.control_plane.start()
    eventually(lambda: before.records("audit", "--run-id", before.scope), "the record")
    eventually(lambda: len(before.records("status")) == len(before.sidecars), "the sidecars to come back")
    before.site.while_down.append(lambda: [path.write_bytes(content) for path, content in files.items()])
    after = yield
    eventually(lambda: not _spooled(after), "the spool to be delivered")
    assert len(after.records("audit", "--run-id", after.scope)) == 1


def stored_records(before):
    records = before.records("audit")
    assert {"admin.Registry.Apply", "orders.place", "meetings.arrange"} <= {each["capability"] for each in records}
    after = yield
    found = {record["id"]: record for record in after.records("audit")}
    assert [record for record in records if not record.items() <= found[record["id"]].items()] == []


def tallies(before):
    """Leaves the database locked, with some calls counted in its sums and one that is not added to them yet."""
    database = sqlite3.connect(before.site.folder / "control-plane/audit.db", timeout=60, isolation_level=None)
    before.site.while_down.append(database.close)
    counted = "select count(*) from calls where capability = 'orders.forgotten'"

    def call():
        (stored,) = database.execute(counted).fetchone()
        before.call("orders.forgotten", {"id": {"not": "text"}})
        eventually(lambda: database.execute(counted).fetchone()[0] > stored, "the record")
        return stored + 1

    def lock_before_the_fold():
        calls = call()
        database.execute("begin immediate")
        if database.execute("select count(*) from unfolded").fetchone()[0]:
            return calls
        database.execute("rollback")
        return 0

    assert call() == _calls_counted(before)
    calls = eventually(lock_before_the_fold)
    after = yield
    assert _calls_counted(after) == calls


def action_record_in_redis(before):
    """Follows `tallies`, whose lock keeps the record from the database."""
    before.data("orders.place", {"id": "订单"})
    eventually(lambda: before.site.store.exists("reach:{actions}:journal-page"), "the journal to be stuck")
    after = yield
    (record,) = eventually(lambda: after.records("audit", "--run-id", after.scope), "the record")
    assert (record["params"]["id"], record["code"]) == ("订单", "")


def spooled_record(before):
    """It ends the control plane, and so comes last."""
    before.site.control_plane.kill()
    before.data("orders.get", {"id": "订单"})
    eventually(lambda: any(before.scope.encode() in path.read_bytes() for path in _spooled(before)), "the spool")
    after = yield
    (record,) = eventually(lambda: after.records("audit", "--run-id", after.scope), "the record")
    assert (record["agent"], record["params"], record["context"]) == ("support", {"id": "订单"}, {"user": after.scope})
