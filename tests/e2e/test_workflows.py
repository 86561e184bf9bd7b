"""Workflows and rollbacks, through real sidecars."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp import web

from agent_reach import Provider
from agent_reach.v1 import approvals_pb2, registry_pb2
from agent_reach.v1 import workflows_pb2 as pb
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.registry_pb2_grpc import PausesStub
from agent_reach.v1.workflows_pb2_grpc import WorkflowsStub
from control_plane.state.connecting import connect
from tests.support.processes import PATIENCE, eventually
from tests.support.providers import reachable, served

NUMBERS = itertools.count(100)
CATALOG = Path(__file__).with_name("workflows.yaml").read_text()


@pytest.fixture(scope="module")
def sidecars(stack, upstream):
    upstream.on("/make/", made)
    stack.apply(CATALOG.replace("URL", upstream.url))
    started = [stack.start_sidecar(agent, wait=False) for agent in ("worker", "worker", "limited")]
    return [stack.client(sidecar.wait_until_ready()) for sidecar in started]


@pytest.fixture
def client(sidecars):
    return sidecars[0]


@pytest.fixture
def other(sidecars):
    return sidecars[1]


@pytest.fixture
def name():
    return f"n{next(NUMBERS)}"


@pytest.fixture
def sent(upstream, name):
    """This test's actions, in order."""
    return lambda: [
        seen.path.replace(name, "x") for seen in upstream.seen if name in seen.path and seen.method == "POST"
    ]


def made(request):
    return web.json_response(text=f'{{"id": "{request.path.removeprefix("/make/")}", "exact": 0.10000000000000000001}}')


def refuse(request):
    return web.json_response({}, status=400)


def decide(stack, name, approve):
    def waiting():
        listed = stack.rpc(ApprovalsStub, "List", approvals_pb2.ListApprovalsRequest()).approvals
        return [approval.id for approval in listed if name in approval.call_json]

    stack.rpc(ApprovalsStub, "Decide", approvals_pb2.Decision(id=eventually(waiting)[0], approve=approve))


def flagged(stack, outcome):
    listed = stack.rpc(WorkflowsStub, "List", pb.ListWorkflowsRequest()).workflows
    return [each.id for each in listed if each.trace_id == outcome.trace_id and each.state == "flagged"]


def noticed(stack):
    return [notice.subject for notice in stack.notices(kind="workflow_flagged")]


def test_steps_run_in_order_and_the_same_key_gets_the_same_outcome_on_any_sidecar(client, other, name, sent):
    first = client.call("flow", {"name": name}, idempotency_key=name)
    again = other.call("flow", {"name": name}, idempotency_key=name)

    assert first.data["b"]["id"] == f"{name}-b"
    assert first.cost == Decimal("0.03")
    assert (again.data, again.cost) == (first.data, 0)
    assert other.call("flow", {"name": "another"}, idempotency_key=name).error.code == "KEY_REUSED"
    assert sent() == ["/make/x-a", "/make/x-b", "/send/x-b"]


def test_a_caller_that_was_told_can_repeat_a_workflow_and_another_user_has_its_own_key(client, name, sent):
    for context in ({"user": "a"}, {"user": "b"}):
        assert client.call("flow", {"name": name}, idempotency_key=name, context=context).status.name == "OK"
    assert client.call("flow", {"name": name}, context={"user": "b"}).status.name == "OK"
    assert len(sent()) == 9


def test_independent_steps_run_together_and_output_builds_the_allowed_result(client, other, upstream, name):
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return made(request)

    upstream.on(f"/make/{name}", meet)
    for each in (client, other):
        outcome = each.call("together", {"name": name}, idempotency_key=name)
        assert outcome.data == {"ids": [f"{name}-a", f"{name}-b"], "exact": Decimal("0.10000000000000000001")}


def test_a_failure_undoes_the_steps_before_it_last_first(client, upstream, name, sent):
    upstream.on(f"/send/{name}", refuse)
    outcomes = [client.call("flow", {"name": name}, idempotency_key=name) for _ in range(2)]

    assert sent() == ["/make/x-a", "/make/x-b", "/send/x-b", "/unmake/x-b", "/unmake/x-a"]
    for outcome in outcomes:
        assert outcome.error.code == "UPSTREAM_ERROR"
        assert [line["step"] for line in outcome.data["undone"]] == ["b", "a"]


def test_a_workflow_that_changed_nothing_frees_its_key(client, upstream, name):
    upstream.on(f"/make/{name}", refuse)
    assert "Nothing was changed" in client.call("flow", {"name": name}, idempotency_key=name).error.message
    upstream.on(f"/make/{name}", {"id": name})
    assert client.call("flow", {"name": name}, idempotency_key=name).ok


def test_a_failed_undo_stops_no_other_and_a_person_can_retry_it(stack, client, upstream, name, sent):
    upstream.on(f"/send/{name}", refuse)
    upstream.on(f"/unmake/{name}-b", refuse)
    outcome = client.call("flow", {"name": name})
    [workflow] = flagged(stack, outcome)

    assert [[line["step"] for line in outcome.data[key]] for key in ("undone", "not_undone")] == [["a"], ["b"]]
    assert workflow in noticed(stack)
    assert client.call("flow", {"name": name}).error.code == "OUTCOME_UNKNOWN"
    [record] = [each for each in stack.records("workflows") if each["id"] == workflow]
    assert record["not_undone"] == outcome.data["not_undone"]

    upstream.on(f"/unmake/{name}-b", {})
    stack.reach("workflows", "retry", workflow)
    assert len(client.call("reach.wait", {"job": workflow}, timeout=PATIENCE).data["undone"]) == 2
    assert sent()[3:] == ["/unmake/x-b", "/unmake/x-a", "/unmake/x-b"]
    assert workflow not in noticed(stack)


def test_an_unknown_step_is_reported_and_flagged_until_a_person_closes_it(stack, client, upstream, name):
    upstream.on(f"/send/{name}", lambda request: web.Response(status=500))
    outcome = client.call("flow", {"name": name})
    [workflow] = flagged(stack, outcome)

    assert (outcome.error.code, outcome.error.retryable) == ("OUTCOME_UNKNOWN", False)
    assert [line["step"] for line in outcome.data["unknown"]] == ["c"]
    stack.rpc(WorkflowsStub, "Close", pb.WorkflowDecision(id=workflow))
    assert not flagged(stack, outcome)
    assert workflow not in noticed(stack)


@pytest.mark.parametrize("approve", [True, False])
def test_a_workflow_that_waits_for_a_person_gives_a_scoped_handle(stack, sidecars, name, sent, approve):
    client, other, stranger = (each.run(name, context={"user": "a"}) for each in sidecars)
    handle = client.call("paid", {"name": name}, timeout=PATIENCE).data

    assert other.call("paid", {"name": name}).error.code == "IN_PROGRESS"
    for outsider in (stranger, other.run("another run"), other.run(name, context={"user": "b"})):
        assert outsider.call("reach.wait", handle).error.code == "INVALID_PARAMS"
    assert other.call("reach.wait", handle, timeout=0.5).data == handle
    assert [line["capability"] for line in client.call("reach.rollback").data["unknown"]] == ["paid"]
    decide(stack, name, approve)
    assert other.call("reach.wait", handle, timeout=PATIENCE).ok == approve
    assert sent() == ["/make/x-a", "/pay/x" if approve else "/unmake/x-a"]


def test_a_workflow_goes_on_after_a_job_and_a_caller_that_never_heard_does_not_repeat_it(
    stack, client, upstream, name, sent
):
    upstream.on(f"/state/{name}", {"done": False})
    handed = eventually(lambda: (outcome := client.call("exported", {"name": name}, timeout=1)).ok and outcome)
    assert handed.status.name == "DEGRADED"
    upstream.on(f"/state/{name}", {"done": True})
    records = stack.audit(2, trace_id=handed.trace_id, capability="exported")

    assert "finished" in [record["details"].get("workflow_state") for record in records]
    for _ in range(2):
        retry = client.call("exported", {"name": name}, idempotency_key=name, derived_key=True)
        assert (retry.ok, retry.replayed, retry.data["job"]) == (True, True, {"done": True})
    assert sent() == ["/export/x", "/send/x-true"]


def test_a_workflow_within_another_is_undone_with_it(client, upstream, name, sent):
    upstream.on(f"/send/{name}", refuse)
    assert len(client.call("outer", {"name": name}).data["undone"]) == 2
    assert sorted(sent()[3:]) == ["/unmake/x-a", "/unmake/x-b"]


def test_a_workflow_has_its_own_approval_and_rate_limit(stack, client, name, sent):
    assert client.call("approved", {"name": name}).error.code == "APPROVAL_REQUIRED"
    decide(stack, name, approve=True)
    assert all(client.call("approved", {"name": name}, idempotency_key=name).ok for _ in range(2))
    assert client.call("approved", {"name": name}).error.code == "APPROVAL_REQUIRED"
    decide(stack, name, approve=True)
    assert client.call("approved", {"name": name}).error.code == "RATE_LIMITED"
    assert len(sent()) == 3


def test_grants_values_and_cost_are_checked_before_the_first_step(sidecars, name, sent):
    limited = sidecars[2].run(name)
    refused = [("paid", name), ("flow", f"{name}-too-long"), ("flow", name)]
    codes = [limited.call(workflow, {"name": given}).error.code for workflow, given in refused]

    assert codes == ["NOT_ALLOWED", "NOT_ALLOWED", "BUDGET_EXCEEDED"]
    assert sent() == []
    assert limited.call("together", {"name": name}).ok
    verdicts = limited.dry_run([("flow", {"name": name}), ("paid", {"name": name})]).data["calls"]
    assert [verdict["error"]["code"] for verdict in verdicts] == ["BUDGET_EXCEEDED", "NOT_ALLOWED"]
    assert sidecars[0].dry_run([("flow", {"name": name})]).data["cost"] == Decimal("0.03")


def test_a_rollback_undoes_its_own_run_once_and_says_what_it_could_not(stack, sidecars, upstream, name, sent):
    client, other, stranger = (each.run(name, context={"user": "a"}) for each in sidecars)
    upstream.on(f"/make/{name}-lost", lambda request: web.Response(status=500))
    upstream.on(f"/make/{name}-refused", refuse)
    upstream.on(f"/make/{name}-nameless", {})
    for suffix in ("first", "first", "lost", "refused", "nameless"):
        other.call("make", {"name": f"{name}-{suffix}"}, idempotency_key=name + suffix)
    client.call("send", {"name": name})
    other.call("flow", {"name": name})
    for outsider in (stranger, client.run("another run"), client.run(name, context={"user": "b"})):
        assert outsider.call("reach.rollback").data["undone"] == []
    before = len(sent())

    outcome = client.call("reach.rollback")
    assert sent()[before:] == ["/unmake/x-b", "/unmake/x-a", "/unmake/x-first"]
    assert outcome.status.name == "DEGRADED"
    assert [line["capability"] for line in outcome.data["not_undone"]] == ["send", "make", "send"]
    assert [line["capability"] for line in outcome.data["unknown"]] == ["make"]
    assert flagged(stack, outcome)
    assert other.call("reach.rollback").data["undone"] == []
    assert sidecars[0].call("reach.rollback").error.code == "INVALID_PARAMS"


def test_an_action_that_fell_back_is_undone_once_by_its_fallbacks_undo(client, upstream, name, sent):
    upstream.on("/busy/", lambda request: web.Response(status=429))
    client.call("busy", {"name": name}, run_id=name)
    report = client.call("reach.rollback", run_id=name).data
    assert report == {"undone": [{"capability": "make"}], "not_undone": [], "unknown": []}
    assert sent() == ["/busy/x", "/make/x", "/unmake/x"]


def test_results_that_are_too_large_to_journal_roll_the_workflow_back(client, upstream, name):
    upstream.on(f"/make/{name}-b", {"id": name, "padding": "x" * 2**21})
    outcome = client.call("flow", {"name": name}, timeout=PATIENCE)
    assert (outcome.error.code, len(outcome.data["undone"])) == ("TOO_LARGE", 2)


def test_a_pause_stops_a_workflow_at_its_next_step(stack, client, upstream, name, sent):
    client.call("paid", {"name": name}, idempotency_key=name, timeout=PATIENCE)
    stop = registry_pb2.Stop(scope="capability", name="paid")
    stack.rpc(PausesStub, "Pause", stop)
    eventually(lambda: not client.dry_run([("paid", {"name": name})]).data["allowed"])
    decide(stack, name, approve=True)
    eventually(lambda: sent() == ["/make/x-a", "/unmake/x-a"])
    stack.rpc(PausesStub, "Resume", stop)


def test_a_rollback_outlives_its_caller(stack, client, upstream, name, sent):
    for suffix in "ab":
        client.call("make", {"name": f"{name}-{suffix}"}, run_id=name)
    released = upstream.hold(f"/unmake/{name}-b")
    leaving = stack.client(stack.sidecars[0])
    with ThreadPoolExecutor() as pool:
        pool.submit(leaving.call, "reach.rollback", run_id=name)
        eventually(lambda: "/unmake/x-b" in sent())
        leaving.close()
    released.set()
    eventually(lambda: sent()[2:] == ["/unmake/x-b", "/unmake/x-a"])


def test_a_secret_parameter_is_in_neither_redis_nor_the_audit_of_steps_and_undos(stack, client, upstream, name):
    upstream.on(f"/send/{name}", refuse)
    outcome = client.call("private", {"name": f"{name}-hush-hush"}, run_id=name)

    async def entries():
        async with await connect(stack.redis.url) as redis:
            return [await redis.hgetall(key) async for key in redis.scan_iter("*workflows*:entry:*")]

    stored = asyncio.run(entries())
    assert stored
    assert "hush-hush" not in repr([stored, stack.audit(6, trace_id=outcome.trace_id)])


def test_steps_count_toward_the_run_budget_of_the_agent_that_they_serve(stack, client, sidecars, name, sent):
    provider, limited = Provider(stack.sidecars[0].address), sidecars[2]

    @provider.action("a.favour")
    def favour() -> list[bool]:
        """Run workflows for the caller."""
        done = [client.call(workflow, {"name": name}).ok for workflow in ("flow", "together", "together")]
        eventually(lambda: not client.dry_run([("make", {"name": name})]).data["allowed"], "the spending to show")
        return done

    with served(provider):
        reachable(limited, "a.favour")
        assert limited.call("a.favour", run_id=name, timeout=PATIENCE).data == [False, True, False]
    assert sorted(sent()) == ["/make/x-a", "/make/x-b"]
