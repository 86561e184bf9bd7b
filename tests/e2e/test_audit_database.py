"""Audit in PostgreSQL, through real control planes."""

import signal

from tests.support.processes import eventually
from tests.support.servers import PASSWORD, USER, running_postgresql
from tests.support.stack import Stack


def test_records_outlast_an_outage_and_their_replica_and_go_when_they_are_old(tmp_path):
    with running_postgresql() as server:
        env = {"REACH_AUDIT_URL": server.url, "PGUSER": USER, "PGPASSWORD": PASSWORD}
        with Stack(tmp_path, env=env) as stack:
            stack.apply({"agents": {"support": {}}})
            client = stack.client("support")
            server.signal(signal.SIGINT)
            server.wait()
            client.call("no\0such", run_id="outage")
            stack.apply({"agents": {"support": {}, "billing": {}}})
            stack.control_plane.kill()
            server.start()
            stack.control_plane.start()
            assert [record["capability"] for record in stack.audit(run_id="outage")] == ["no␀such"]
            assert len(stack.audit(2, capability="admin.*")) == 2
            stack.start_control_plane("--audit-retention", "1ms")
            eventually(lambda: not stack.audit(0), "pruning")
