"""Redis's primary moves, or loses its replica."""

import asyncio
import signal
from functools import partial

import grpc
import pytest

from agent_reach.runtime.tokens import Role
from agent_reach.v1 import approvals_pb2, approvals_pb2_grpc
from tests.chaos.relay import Relay
from tests.support.processes import eventually
from tests.support.redis_groups import Cluster, Replicated, Sentinels
from tests.support.stack import Stack

NO_RISK = {"REACH_ACCEPT_RISK": ""}
CATALOG = """
connectors: {api: {http: {base_url: "URL"}}}
capabilities:
  free: {kind: query, connector: api, description: Read., request: {path: /free}}
  paid: {kind: query, connector: api, description: Read more., request: {path: /paid}, cost: 1}
  order: &action {kind: action, connector: api, description: Order., request: {method: POST, path: /order}}
  refund: {<<: *action, description: Refund., approval: {reason: A refund.}}
agents:
  support: {allow: [{capability: "*", actions: true}], budget: 100/day}
"""


def serving(stack, upstream):
    stack.apply(CATALOG.replace("URL", upstream.url))
    client = stack.client("support")
    assert client.call("order").ok
    return client


def wait_for_actions(client):
    eventually(lambda: client.call("order", timeout=2).ok, "actions to run", timeout=40)


async def test_a_failover_behind_one_address_is_followed(tmp_path, upstream):
    def scenario():
        options = ["--redis", f"redis://{address.address}"]
        with Stack(tmp_path, env=NO_RISK, redis=lambda _: group, control_plane_options=options) as stack:
            client = serving(stack, upstream)
            with old.client() as demoted, new.client() as promoted:
                promoted.replicaof("NO", "ONE")
                demoted.replicaof("127.0.0.1", new.port)
                # The address lags, so the connections that the demotion closed come back to the old primary.
                eventually(lambda: demoted.info("clients")["blocked_clients"], "the control plane to connect again")
                assert not client.call("order", timeout=2).ok

            leads_to[0] = new.port  # open connections stay where they are

            wait_for_actions(client)
            assert all(client.call("order").ok for _ in range(20))
            assert not stack.notices("writes_lost")
            assert "read-only replica" in stack.control_plane.log

    group = Replicated(tmp_path)
    old, new = group.servers
    async with Relay(leads_to := [old.port]) as address:
        await asyncio.to_thread(scenario)


def test_while_no_replica_confirms_an_operator_is_told_and_can_still_stop_things(tmp_path, upstream):
    with Stack(tmp_path, env=NO_RISK, redis=Replicated) as stack:
        client, replica = serving(stack, upstream), stack.redis.servers[1]
        assert client.call("refund").error.code == "APPROVAL_REQUIRED"
        decision = approvals_pb2.Decision(id=stack.notices("approval")[0].subject, approve=False)
        assert not stack.reach("pause", "--capability", "order").stderr

        replica.signal(signal.SIGSTOP)

        assert "a failover could lose it" in stack.reach("pause", "--capability", "free").stderr
        eventually(lambda: not client.call("free").ok, "the pause")
        token = stack.token(Role.READ_ONLY, "auditor")
        assert "a failover could lose it" in stack.reach("revoke-token", token).stderr
        assert "revoked" in stack.reach("status", check=False, env={"REACH_TOKEN": token}).stderr
        with pytest.raises(grpc.RpcError, match="in force, but no Redis replica has confirmed it"):
            stack.rpc(approvals_pb2_grpc.ApprovalsStub, "Decide", decision)
        problem = eventually(lambda: stack.status().problems, "the problem")[0]
        assert "Too few Redis replicas" in problem
        eventually(lambda: problem in stack.control_plane.log, "the log")
        assert not client.call("paid", timeout=0.5).ok

        replica.signal(signal.SIGCONT)

        eventually(lambda: not stack.status().problems and client.call("paid").ok, "calls to resume")
        [budget] = stack.records("budget")
        assert float(budget["left"]) >= 98  # the refused call has reserved nothing


@pytest.mark.long
def test_with_sentinel_and_one_replica_actions_wait_loudly_for_the_old_primary(tmp_path, upstream):
    with Stack(tmp_path, env=NO_RISK, redis=partial(Sentinels, replicas=1)) as stack:
        client, old = serving(stack, upstream), stack.redis.primary
        warned = "\n".join(stack.status().notes)

        old.kill()
        eventually(lambda: "Too few Redis replicas" in stack.control_plane.log, "the cause in the log", timeout=30)
        assert client.call("order").error.code == "UNAVAILABLE"
        assert "Too few Redis replicas" in stack.reach("doctor", check=False).stdout
        assert "no replica to spare" in warned
        stack.control_plane.stop()
        stack.control_plane.start()
        assert not client.call("order").ok

        old.start()
        wait_for_actions(client)
        assert not stack.status().problems


@pytest.mark.long
def test_a_lone_primary_goes_on_after_a_failover_if_that_risk_is_accepted(tmp_path, upstream):
    with Stack(tmp_path, env={"REACH_ACCEPT_RISK": "lone-primary"}, redis=partial(Sentinels, replicas=1)) as stack:
        client = serving(stack, upstream)

        stack.redis.primary.kill()

        wait_for_actions(client)
        assert "Running with the accepted risk lone-primary." in stack.status().notes


@pytest.mark.long
def test_a_replica_is_waited_for_though_it_came_after_the_start_and_left_before_a_restart(tmp_path, upstream):
    group = Replicated(tmp_path, "--appendonly", "yes", "--appendfsync", "always")
    primary, replica = group.servers
    with Stack(tmp_path, env=NO_RISK, redis=lambda _: primary) as stack:
        client = serving(stack, upstream)
        stack.callback(replica.kill)
        replica.start()
        with primary.client() as redis:
            eventually(lambda: redis.exists("reach:{meta}:had-replicas"), "the replica to be noticed", timeout=20)

        replica.kill()

        assert not client.call("order", timeout=3).ok
        stack.control_plane.stop()
        stack.control_plane.start()
        assert not client.call("order", timeout=3).ok


@pytest.mark.long
def test_a_cluster_is_followed_when_each_primary_hands_over_to_its_replica(tmp_path, upstream):
    def role(server):
        with server.client() as redis:
            info = redis.info("replication")
            return info["role"], info.get("master_link_status", "up")

    with Stack(tmp_path, env=NO_RISK, redis=partial(Cluster, replicas=1)) as stack:
        stack.apply(CATALOG.replace("URL", upstream.url))
        client = stack.client("support")
        wait_for_actions(client)
        for replica in [server for server in stack.redis.servers if role(server)[0] == "slave"]:
            eventually(lambda replica=replica: role(replica) == ("slave", "up"), "the replica")
            with replica.client() as redis:
                redis.execute_command("CLUSTER FAILOVER")
            eventually(lambda replica=replica: role(replica)[0] == "master", "the hand-over")

            wait_for_actions(client)
            eventually(
                lambda: not stack.reach("pause", "--capability", "free", check=False).stderr, "a confirmed pause"
            )
        assert not stack.notices("writes_lost")
