"""Replicas and Redis come and go under load, and the upstream's own log is the judge."""

import asyncio
import itertools
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from agent_reach import AsyncClient
from agent_reach.v1 import registry_pb2, registry_pb2_grpc
from tests.support.certificates import Authority
from tests.support.processes import PATIENCE, eventually, free_port
from tests.support.redis_groups import Cluster, Sentinels
from tests.support.redis_server import RedisServer
from tests.support.stack import Stack
from tests.support.upstream import Upstream

LIMIT = 150
CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  free: &query {kind: query, connector: api, description: Read., request: {path: /free}}
  paid: {<<: *query, request: {path: /paid}, rate_limit: 100000/s, cost: 0.000001}
  scarce: {<<: *query, request: {path: /scarce}, rate_limit: LIMIT/h}
  refund:
    kind: action
    connector: api
    description: Refund.
    input: {type: object, properties: {order: {type: integer}}, required: [order]}
    request: {method: POST, path: "/refund/{order}"}
agents:
  support: {allow: [{capability: "*", actions: true}], budget: 100/day}
""".replace("LIMIT", str(LIMIT))


@pytest.fixture
def api():
    with Upstream() as upstream:
        yield upstream


@contextmanager
def load(sidecars, queries):
    """Counts outcomes by capability and code. A refund that fails is asked for again, by any sidecar, under its key."""
    outcomes, orders, stopping = Counter(), itertools.count(), threading.Event()

    async def call(client, capability, params=None, **options):
        outcome = await client.call(capability, params, **options)
        outcomes[capability, "ok" if outcome.ok else outcome.error.code] += 1
        await asyncio.sleep(0.02)
        return outcome

    async def caller(clients):
        for turn in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
            for query in queries:
                await call(clients[turn % 2], query)
            order = next(orders)
            for attempt in range(3):
                if (await call(clients[attempt % 2], "refund", {"order": order}, idempotency_key=str(order))).ok:
                    break

    async def run():
        async with AsyncClient(sidecars[0].address) as first, AsyncClient(sidecars[1].address) as second:
            await asyncio.gather(*(caller([first, second][::step]) for step in (1, -1) * 2))

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield outcomes
    finally:
        stopping.set()
        thread.join()
        print(dict(outcomes))


def more_refunds(outcomes, count=20):
    wanted = outcomes["refund", "ok"] + count
    eventually(lambda: outcomes["refund", "ok"] >= wanted, f"refunds to succeed: {outcomes}")


def assert_each_refund_happened_once(api, outcomes):
    refunds = Counter(seen.path for seen in api.requests("/refund/"))
    assert set(refunds.values()) == {1}
    assert len(refunds) >= outcomes["refund", "ok"]


def notices(stack):
    return {n.kind for n in stack.notices()}


def test_a_rolling_restart_of_two_replicas_fails_no_call(tmp_path, api):
    with Stack(tmp_path) as stack:
        stack.apply(CATALOG.replace("URL", api.url))
        replicas = [stack.control_plane, stack.start_control_plane()]
        service = "ipv4:" + ",".join(replica.address for replica in replicas)
        sidecars = [stack.start_sidecar("support", "--allow-plaintext", control_plane=service) for _ in range(2)]
        with load(sidecars, ["paid"]) as outcomes:
            for replica in replicas:
                more_refunds(outcomes)
                assert replica.stop() == 0
                replica.start()
            more_refunds(outcomes)
        assert {code for _, code in outcomes} == {"ok"}
        assert_each_refund_happened_once(api, outcomes)


def test_a_sentinel_failover_exceeds_no_limit_and_repeats_no_action(tmp_path, api):
    with Stack(tmp_path, redis=Sentinels) as stack:
        stack.apply(CATALOG.replace("URL", api.url))
        sidecars = [stack.start_sidecar("support") for _ in range(2)]
        with load(sidecars, ["scarce"]) as outcomes:
            more_refunds(outcomes)
            stack.redis.primary.kill()
            eventually(lambda: stack.redis.primary.running, "a new primary")
            more_refunds(outcomes)
            eventually(lambda: outcomes["scarce", "RATE_LIMITED"], "the limit to be reached")
        assert 0.8 * LIMIT <= len(api.requests("/scarce")) <= LIMIT
        assert_each_refund_happened_once(api, outcomes)

        for server in stack.redis.servers:
            if server is not stack.redis.primary:
                server.kill()
        client = stack.client(sidecars[0])
        assert client.call("refund", {"order": -1}).error.code == "UNAVAILABLE"
        assert not api.requests("/refund/-1")


def test_a_cluster_keeps_limits_and_claims(tmp_path, api):
    with Stack(tmp_path, redis=Cluster) as stack:
        stack.apply(CATALOG.replace("URL", api.url))
        with load([stack.start_sidecar("support") for _ in range(2)], ["scarce", "paid"]) as outcomes:
            eventually(lambda: outcomes["scarce", "RATE_LIMITED"], "the limit to be reached")
        assert {code for _, code in outcomes} == {"ok", "RATE_LIMITED"}
        assert 0.9 * LIMIT <= len(api.requests("/scarce")) <= LIMIT
        assert_each_refund_happened_once(api, outcomes)


def test_when_redis_comes_back_empty_policy_stays_and_the_operator_is_told(tmp_path, api):
    with Stack(tmp_path, redis=RedisServer) as stack:
        version = stack.apply(CATALOG.replace("URL", api.url)).version
        stack.rpc(registry_pb2_grpc.PausesStub, "Pause", registry_pb2.Stop(scope="capability", name="paid"))
        client = stack.client("support")

        stack.redis.kill()
        stack.redis.start()
        with stack.redis.client() as redis:
            eventually(lambda: redis.exists("reach:{catalog}:head", "reach:{catalog}:pauses") == 2, "the catalog")
        eventually(lambda: "redis" in notices(stack), "a notice")
        assert stack.status().version == version
        assert (client.call("free").ok, client.call("paid").ok) == (True, False)

        for process in (stack.control_plane, stack.redis):
            process.kill()
        stack.redis.start()
        stack.control_plane.start()
        eventually(lambda: "redis" in notices(stack), "a notice from a replica that holds nothing")
        assert (client.call("free").ok, client.call("paid").ok) == (True, False)


def test_redis_is_reached_over_tls_and_refused_if_it_evicts_or_is_of_another_format(tmp_path):
    tls, port = Authority().issue(tmp_path / "tls"), free_port()
    options = ["--tls-port", port, "--tls-cert-file", tls / "tls.crt", "--tls-key-file", tls / "tls.key"]
    secure = ["--redis", f"rediss://localhost:{port}?ssl_ca_certs={tls}/ca.crt"]
    with (
        Stack(
            tmp_path,
            redis=RedisServer,
            redis_options=[*options, "--tls-auth-clients", "no"],
            control_plane_options=secure,
        ) as stack,
        stack.redis.client() as redis,
    ):
        assert stack.apply("agents: {support: {}}").version == 1
        stack.control_plane.kill()

        def refusal():
            command = stack.control_plane.command
            return subprocess.run(command, env=stack.env, capture_output=True, text=True, timeout=PATIENCE).stderr

        redis.set("reach:{meta}:format", 99)
        assert "format 99" in refusal()
        redis.delete("reach:{meta}:format")
        redis.config_set("maxmemory-policy", "allkeys-lru")
        assert "noeviction" in refusal()
