"""Redis's memory: each agent's share of it, and what goes on when it is full."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import grpc
import msgspec
import pytest
import redis

from agent_reach.core.audit.record import Record
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from tests.support.processes import eventually
from tests.support.stack import RedisServer, Stack

MB = 2**20
SIZE = 24 * MB
CATALOG = """
connectors:
  shop: {http: {base_url: "%s"}}
capabilities:
  look: {kind: query, description: Look., connector: shop, request: {path: /look}, rate_limit: 1000/s}
  order:
    kind: action
    description: Order.
    connector: shop
    input: {type: object, properties: {n: {type: integer}}}
    request: {method: POST, path: "/order/{n}"}
  paid: {kind: query, description: Pay., connector: shop, request: {path: /paid}, cost: 0.01}
  reserve: {kind: action, description: Reserve., connector: shop, request: {method: POST, path: /reserve}}
  buy:
    kind: action
    description: Reserve, and then order.
    steps: [{id: reserve, capability: reserve}, {id: order, capability: order, params: {n: 7}}]
agents:
  greedy: &agent {allow: [{connector: shop, actions: true}, {capability: buy}], run_budget: 10}
  modest: *agent
"""


@pytest.fixture
def stack(tmp_path, upstream):
    upstream.seen.clear()
    upstream.on("/order", {"placed": True})
    with Stack(tmp_path, redis=RedisServer, redis_options=["--maxmemory", SIZE]) as stack:
        stack.apply(CATALOG % upstream.url)
        stack.store = stack.enter_context(stack.redis.client())
        yield stack


def overfill(store):
    store.config_set("maxmemory", 0)
    store.setrange("another program's", SIZE, "x")
    store.config_set("maxmemory", SIZE)
    with pytest.raises(redis.OutOfMemoryError):
        store.set("more", "x")


def code_of(outcome):
    return outcome.error.code if outcome.error else "OK"


def test_on_a_full_redis_a_replica_starts_and_sidecars_learn_of_pauses_and_revocations(stack):
    overfill(stack.store)
    stack.control_plane.stop()
    stack.control_plane.start()
    greedy, modest = stack.client("greedy"), stack.client("modest")
    assert code_of(greedy.call("look")) == code_of(modest.call("look")) == "OK"

    stack.reach("pause", "--agent", "greedy")
    eventually(lambda: code_of(greedy.call("look")) == "NOT_ALLOWED")
    stack.reach("revoke-token", "--agent", "modest")
    eventually(lambda: code_of(modest.call("look")) == "NOT_ALLOWED")


def test_a_full_redis_refuses_actions_in_plain_words_and_is_reported_until_it_has_room(stack, upstream):
    client = stack.client("modest")
    assert code_of(client.call("order", {"n": 1}, idempotency_key="first")) == "OK"
    overfill(stack.store)
    (notice,) = eventually(lambda: stack.notices("memory"), "a notice", timeout=20)

    refused, repeated = client.call("order", {"n": 2}), client.call("order", {"n": 1}, idempotency_key="first")
    doctor = stack.reach("doctor", check=False)

    assert (code_of(refused), code_of(repeated), len(upstream.requests("/order"))) == ("UNAVAILABLE", "OK", 1)
    assert "Redis is full" in refused.error.message
    assert "Redis is full" in notice.message
    assert notice.message in stack.control_plane.log
    assert (doctor.returncode, "Redis is full" in doctor.stdout) == (1, True)

    stack.store.delete("another program's")
    eventually(lambda: code_of(client.call("order", {"n": 2})) == "OK" and not stack.notices("memory"), "recovery")


def test_with_no_room_a_workflow_or_a_run_that_has_begun_goes_on_and_a_new_one_is_refused(stack, upstream):
    client, released = stack.client("modest"), upstream.hold("/reserve")
    assert code_of(client.call("paid", run_id="begun")) == "OK"
    with ThreadPoolExecutor() as threads:
        begun = threads.submit(client.call, "buy", timeout=60)
        eventually(lambda: upstream.requests("/reserve"))
        overfill(stack.store)
        eventually(lambda: stack.notices("memory"), "a notice", timeout=20)
        released.set()

    refused = client.call("buy", repeat=True), client.call("paid", run_id="new")

    assert (code_of(begun.result()), len(upstream.requests("/order/7"))) == ("OK", 1)
    assert code_of(client.call("paid", run_id="begun")) == "OK"
    assert [(code_of(each), "Redis is full" in each.error.message) for each in refused] == [("UNAVAILABLE", True)] * 2
    assert len(upstream.requests("/reserve")) == 1


def test_large_outcomes_give_way_oldest_first_and_their_claims_stand(stack, upstream):
    upstream.on("/order", {"invoice": "x" * 900_000})
    client = stack.client("greedy")

    def order(number):
        return client.call("order", {"n": number}, idempotency_key=str(number), full=True)

    assert [code_of(order(number)) for number in range(40)] == ["OK"] * 40
    oldest, newest = order(0), order(39)

    assert (code_of(oldest), oldest.data, "too large to keep" in oldest.summary) == ("OK", None, True)
    assert len(newest.data["invoice"]) == 900_000
    assert len(upstream.requests("/order")) == 40
    assert stack.store.info("memory")["used_memory"] < SIZE * 0.75


def test_a_sidecar_that_makes_up_unknown_outcomes_stops_only_its_own_agent(stack):
    greedy, modest, token = stack.client("greedy"), stack.client("modest"), stack.token(Role.AGENT, "greedy")
    record = msgspec.json.encode(Record(1, "", "order", "", "", 0, 0, "", json.dumps({"x": "x" * 16_000}), "", "?"))
    claim, unknown = pb.ClaimAction(record=record, due_ms=60_000), pb.SettleAction(record=record)

    for batch in range(2 * SIZE // len(record) // 20):
        keys = [f"{batch}.{number}" for number in range(20)]
        claims = [pb.ActionWrite(key=key, fingerprint=key, claim=claim) for key in keys]
        verdicts = stack.rpc(ActionsStub, "Write", pb.ActionWrites(writes=claims), token).verdicts
        granted = [key for key, verdict in zip(keys, verdicts, strict=True) if verdict.kind == verdict.KIND_GRANTED]
        settlements = [pb.ActionWrite(key=key, fingerprint=key, settle=unknown) for key in granted]
        with contextlib.suppress(grpc.RpcError):
            stack.rpc(ActionsStub, "Write", pb.ActionWrites(writes=settlements), token)

    assert code_of(modest.call("order", {"n": 1})) == "OK"
    assert stack.store.info("memory")["used_memory"] < SIZE * 0.8
    assert eventually(lambda: stack.notices("memory"), "a notice")[0].subject == "greedy"
    eventually(lambda: "more" in [notice.subject for notice in stack.notices("unknown_outcome")], "one for the rest")
    assert len(stack.notices("unknown_outcome")) == 101
    assert code_of(greedy.call("look")) == "OK"


def test_an_audit_database_that_cannot_be_written_is_reported_until_it_can(stack):
    client = stack.client("modest")
    with contextlib.closing(sqlite3.connect(next((stack.folder / "control-plane").glob("*.db")), timeout=30)) as audit:
        audit.execute("alter table calls rename to set_aside")
        assert code_of(client.call("order", {"n": 1})) == "OK"
        (notice,) = eventually(lambda: stack.notices("audit_store"), "a notice", timeout=20)
        doctor = stack.reach("doctor", check=False)
        audit.execute("alter table set_aside rename to calls")

    assert notice.message in stack.control_plane.log
    assert (doctor.returncode, "audit database cannot be written" in doctor.stdout) == (1, True)
    assert stack.audit(capability="order")
    assert not stack.status().problems
