"""Keys, claims, unknown outcomes and verify, with two sidecars of one agent."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web

from agent_reach import Status
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1 import sidecar_pb2
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from tests.support.processes import eventually, frozen

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}, breaker: {failures: 1000}}
capabilities:
  do.plain: &plain
    kind: action
    connector: api
    description: Do something.
    input:
      type: object
      properties: {name: {type: string}, amount: {type: number}, pin: {type: string, writeOnly: true}}
    request: {method: POST, path: "/do/{name}", json: {amount: "{amount}", pin: "{pin}", key: "{idempotency_key}"}}
    cost: 0.01
  do.keyed: {<<: *plain, idempotency_key: "do-{name}", idempotency_header: Idempotency-Key}
  do.verified:
    <<: *plain
    verify:
      capability: find
      params: {name: "{name}"}
      applied_when: {result.found: true}
      extract: result.record
      absent_when: {result.found: false}
      after: 1s
  find:
    kind: query
    connector: api
    description: Find something.
    input: {type: object, properties: {name: {type: string}}}
    request: {path: "/find/{name}"}
agents:
  support: {allow: [{capability: do.*, actions: true}, {capability: find, direct: false}]}
"""

names = (f"n{number}-" for number in itertools.count())


@pytest.fixture(scope="module")
def clients(stack, upstream):
    stack.apply(CATALOG % {"url": upstream.url})
    sidecars = [stack.start_sidecar("support", wait=False) for _ in range(2)]
    return [stack.client(sidecar.wait_until_ready()) for sidecar in sidecars]


@pytest.fixture
def name():
    return next(names)


def drop(request):
    request.transport.abort()


def unsettled(stack, name):
    listed = stack.rpc(ActionsStub, "List", pb.ListActionsRequest()).actions
    return [held for held in listed if name in held.call_json]


def notices(stack, subject):
    return [notice for notice in stack.notices() if notice.subject == subject]


def test_the_same_key_returns_the_stored_outcome_from_any_sidecar(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", {"id": 2**63 + 1})
    first, again = (client.call("do.plain", {"name": name}, idempotency_key=name, run_id=name) for client in clients)
    assert (again.status, again.data) == (first.status, first.data) == (Status.OK, {"id": 2**63 + 1})
    assert "not sent again" in again.summary
    assert [seen.json["key"] for seen in upstream.requests(f"/do/{name}")] == [name]
    records = stack.audit(2, run_id=name)
    assert [(float(r["cost"]), r["details"].get("replayed")) for r in records] == [(0.01, None), (0, True)]


def test_a_key_with_other_parameters_is_refused(clients, upstream, name):
    clients[0].call("do.plain", {"name": name, "amount": 1}, idempotency_key=name)
    assert clients[1].call("do.plain", {"name": name, "amount": 2}, idempotency_key=name).error.code == "KEY_REUSED"
    assert len(upstream.requests(f"/do/{name}")) == 1


def test_a_template_key_overrides_the_callers_and_goes_upstream(clients, upstream, name):
    assert all(clients[0].call("do.keyed", {"name": name}, idempotency_key=key).ok for key in ("a", "b"))
    assert [seen.headers["idempotency-key"] for seen in upstream.requests(f"/do/{name}")] == [f"do-{name}"]


def test_end_users_share_neither_an_outcome_nor_an_upstream_key(clients, upstream, name):
    for user in "aba":
        assert clients[0].call("do.plain", {"name": name}, idempotency_key="1", context={"user": user}).ok
    first, second = upstream.requests(f"/do/{name}")
    assert first.json["key"] != second.json["key"]


def test_a_deliberate_repeat_after_success_runs(clients, upstream, name):
    outcomes = [clients[which].call("do.plain", {"name": name}) for which in (0, 0, 1, 0)]
    assert [outcome.status for outcome in outcomes] == [Status.OK] * 4
    assert len(upstream.requests(f"/do/{name}")) == 4


def test_a_call_that_took_no_effect_frees_its_key(clients, upstream, name):
    upstream.on(f"/do/{name}", lambda request: web.Response(status=422))
    assert clients[0].call("do.plain", {"name": name}, idempotency_key=name).error.code == "UPSTREAM_ERROR"
    upstream.on(f"/do/{name}", {})
    assert clients[1].call("do.plain", {"name": name, "amount": 1}, idempotency_key=name).ok


def test_while_an_action_runs_its_key_waits_and_a_retry_with_none_is_refused(clients, upstream, name):
    released, params = upstream.hold(f"/do/{name}"), {"name": name}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(clients[0].call, "do.plain", params, idempotency_key=name)
        eventually(lambda: upstream.requests(f"/do/{name}"))
        waiting = pool.submit(clients[1].call, "do.plain", params, idempotency_key=name)
        other = clients[1].call("do.plain", params)
        released.set()
    assert (other.error.code, other.error.retryable) == ("IN_PROGRESS", False)
    assert first.result().data == waiting.result().data == {"held": True}
    assert len(upstream.requests(f"/do/{name}")) == 1


def test_an_unknown_action_is_refused_under_every_key_unless_the_call_repeats(clients, upstream, name):
    upstream.on(f"/do/{name}", drop)
    for key, amount in [(name, "10"), (name, "10"), ("other", "10.0"), ("", "1e1")]:
        outcome = clients[1].call("do.plain", f'{{"amount": {amount}, "name": "{name}"}}', idempotency_key=key)
        assert (outcome.error.code, outcome.error.retryable) == ("OUTCOME_UNKNOWN", False)
    assert len(upstream.requests(f"/do/{name}")) == 1
    upstream.on(f"/do/{name}", {})
    assert clients[0].call("do.plain", {"name": name, "amount": 10}, repeat=True).ok
    assert clients[0].call("do.plain", {"name": name, "amount": 10}).error.code == "OUTCOME_UNKNOWN"


def test_a_late_reply_settles_the_claim_and_answers_the_retry(stack, clients, upstream, name):
    released = upstream.hold(f"/do/{name}")
    assert clients[0].call("do.plain", {"name": name}, timeout=2, run_id=name).error.code == "OUTCOME_UNKNOWN"
    released.set()
    records = stack.audit(2, run_id=name)
    assert sorted((r["code"], float(r["cost"])) for r in records) == [("", 0), ("OUTCOME_UNKNOWN", 0.01)]
    for _ in range(2):
        retry = clients[1].call("do.plain", {"name": name}, idempotency_key=name, derived_key=True, run_id=name)
        assert (retry.ok, retry.replayed, retry.data) == (True, True, {"held": True})
    assert len(upstream.requests(f"/do/{name}")) == 1
    assert clients[1].call("do.plain", {"name": name}).status is Status.OK
    assert len(upstream.requests(f"/do/{name}")) == 2


@pytest.mark.parametrize("streams", [False, True])
def test_a_caller_that_hung_up_gets_the_outcome_when_it_calls_again(stack, clients, upstream, name, streams):
    released = upstream.hold(f"/do/{name}")
    call = sidecar_pb2.Call(capability="do.plain", params_json=f'{{"name": "{name}"}}', run_id=name)
    with stack.sidecars[0].channel() as channel:
        stub = SidecarStub(channel)
        rpc = stub.Reach(iter([sidecar_pb2.ReachRequest(calls=[call])])) if streams else stub.ReachOnce.future(call)
        eventually(lambda: upstream.requests(f"/do/{name}"))
        rpc.cancel()
        assert stub.ReachOnce(call).error.code == "IN_PROGRESS"  # and so the sidecar has seen the cancellation
    released.set()
    stack.audit(run_id=name, status="STATUS_OK")
    again = clients[0].call("do.plain", {"name": name}, run_id=name)
    assert (again.status, again.data) == (Status.DEGRADED, {"held": True})
    assert len(upstream.requests(f"/do/{name}")) == 1


def test_a_sidecar_that_wakes_does_not_send_what_its_caller_gave_up_on(stack, clients, upstream, name):
    assert clients[0].call("do.plain", {"name": f"other-{name}"}).ok
    with frozen(stack.sidecars[0]):
        assert clients[0].call("do.plain", {"name": name}, timeout=0.5, run_id=name).error.code == "OUTCOME_UNKNOWN"
    assert [record["code"] for record in stack.audit(run_id=name)] == ["DEADLINE_EXCEEDED"]
    assert not upstream.requests(f"/do/{name}")


def test_an_answer_that_a_frozen_sidecar_gave_too_late_answers_the_retry(stack, clients, upstream, name):
    released = upstream.hold(f"/do/{name}")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(clients[0].call, "do.plain", {"name": name}, timeout=2, run_id=name)
        eventually(lambda: upstream.requests(f"/do/{name}"))
        with frozen(stack.sidecars[0]):
            released.set()
            assert first.result().error.code == "OUTCOME_UNKNOWN"
    stack.audit(run_id=name, status="STATUS_OK")
    assert clients[0].call("do.plain", {"name": name}, run_id=name).status is Status.DEGRADED
    assert len(upstream.requests(f"/do/{name}")) == 1


@pytest.mark.parametrize(("flag", "requests"), [("--applied", 1), ("--not-applied", 2)])
def test_an_operator_settles_an_unknown_outcome(stack, clients, upstream, name, flag, requests):
    upstream.on(f"/do/{name}", drop)
    clients[0].call("do.plain", {"name": name}, idempotency_key=name, run_id=name)
    upstream.on(f"/do/{name}", {})
    [held] = unsettled(stack, name)
    eventually(lambda: notices(stack, held.id))
    stack.reach("actions", "settle", held.id, flag, "--note", "checked")
    assert stack.audit(2, run_id=name)[1]["details"] == {"action": held.id, "settled_by": "admin", "note": "checked"}
    assert clients[1].call("do.plain", {"name": name}, idempotency_key=name).ok
    assert len(upstream.requests(f"/do/{name}")) == requests
    assert not notices(stack, held.id)
    with pytest.raises(grpc.RpcError, match=r"It was recorded as (not )?done by admin"):
        stack.rpc(ActionsStub, "Conclude", pb.Conclusion(id=held.id))


def test_another_agent_can_neither_read_nor_settle_a_claim(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", drop)
    clients[0].call("do.plain", {"name": name, "pin": "4711"})
    [listed] = [record for record in stack.records("actions") if record["params"]["name"] == name]
    assert (listed["state"], listed["params"]["pin"]) == ("unknown", "[masked]")
    token = stack.token(Role.AGENT, "other")
    assert stack.rpc(ActionsStub, "Inspect", pb.ActionId(id=listed["id"]), token).state == "free"
    with pytest.raises(grpc.RpcError, match="not the claim"):
        stack.rpc(ActionsStub, "Conclude", pb.Conclusion(id=listed["id"]), token)


def test_verify_turns_a_lost_reply_into_a_success(clients, upstream, name):
    upstream.on(f"/do/{name}", drop)
    upstream.on(f"/find/{name}", {"found": True, "record": {"id": 7}})
    outcome = clients[0].call("do.verified", {"name": name})
    assert (outcome.status, outcome.data) == (Status.OK, {"id": 7})


def test_verify_proves_absence_only_after_its_delay(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", drop)
    upstream.on(f"/find/{name}", {"found": False})
    assert clients[0].call("do.verified", {"name": name}).error.code == "OUTCOME_UNKNOWN"
    upstream.on(f"/do/{name}", {})
    eventually(lambda: clients[1].call("do.verified", {"name": name}).ok)
    first, second = upstream.requests(f"/do/{name}")
    assert second.time - first.time >= 1


def test_verify_goes_on_looking_after_the_caller_has_left(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", drop)
    upstream.on(f"/find/{name}", {"found": None})
    assert clients[0].call("do.verified", {"name": name}, run_id=name).error.code == "OUTCOME_UNKNOWN"
    upstream.on(f"/find/{name}", {"found": True})
    [settled] = stack.audit(run_id=name, capability="do.verified", status="STATUS_OK")
    assert settled["details"]["settled_by"] == "verify"


def test_redis_holds_no_result_key_or_secret_parameter_in_clear(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", {"api_key": "planted-result"})
    assert clients[0].call("do.plain", {"name": name, "pin": "planted-pin"}, idempotency_key="planted-key").ok
    for server in stack.redis.servers:
        with server.client() as client:
            client.config_set("rdbcompression", "no")
            client.save()
    dump = b"".join(path.read_bytes() for path in stack.folder.rglob("dump.rdb"))
    assert b"reach:{actions}:claim:" in dump
    assert b"planted" not in dump


def test_a_stored_outcome_is_withheld_once_less_is_allowed(stack, clients, upstream, name):
    upstream.on(f"/do/{name}", {"id": 1, "salary": 2})
    assert clients[0].call("do.plain", {"name": name}, idempotency_key=name).ok
    stack.apply(CATALOG.replace("cost: 0.01", "result: {fields: [id]}") % {"url": upstream.url})
    again = clients[0].call("do.plain", {"name": name}, idempotency_key=name)
    stack.apply(CATALOG % {"url": upstream.url})
    assert (again.status, again.data) == (Status.DEGRADED, None)


def test_after_redis_loses_writes_actions_wait_for_an_operator(stack, clients, upstream, name):
    assert clients[0].call("do.plain", {"name": name}, idempotency_key=name).ok
    for server in stack.redis.servers:
        with server.client() as client:
            if keys := client.keys("reach:{actions}:*"):
                client.delete(*keys)
    error = clients[1].call("do.plain", {"name": name}, idempotency_key=name).error
    assert (error.code, error.retryable) == ("UNAVAILABLE", False)
    assert len(upstream.requests(f"/do/{name}")) == 1
    eventually(lambda: notices(stack, "Redis"))
    stack.reach("actions", "acknowledge-loss")
    assert all(client.call("do.plain", {"name": next(names)}).ok for client in clients)


def test_without_the_control_plane_no_action_is_sent(stack, clients, upstream, name):
    stack.control_plane.kill()
    error = clients[0].call("do.plain", {"name": name}).error
    stack.control_plane.start()
    assert (error.code, error.retryable) == ("UNAVAILABLE", True)
    assert not upstream.requests(f"/do/{name}")
