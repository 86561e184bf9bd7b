"""`reach explain`, `reach.dry_run` and the real call give one verdict and one price, on real processes."""

import json
import uuid
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import example, given
from hypothesis import strategies as st

from agent_reach.catalog.documents import Document
from agent_reach.v1 import explain_pb2, explain_pb2_grpc, limits_pb2, limits_pb2_grpc, registry_pb2, registry_pb2_grpc
from tests.properties.effort import trying
from tests.support.processes import eventually

TEXT = Path(__file__).with_name("preflight.yaml").read_text()
CATALOG = Document("preflight.yaml", TEXT.encode()).value
OPEN_ENDED = {"pages", "variants", "jobs"}  # their cost is the least that the call can have

params = st.fixed_dictionaries(
    {},
    optional={
        "ids": st.integers(0, 11).map(lambda count: list(range(count))),
        "next_steps": st.lists(st.sampled_from([1, 2, 4, 5, 6, 7]), max_size=5, unique=True),
        "amount": st.sampled_from([-1, 0, 2, 4, 6, 7, 11, "much"]),
        "code": st.sampled_from("abc"),
    },
)


@pytest.fixture(scope="module")
def clients(stack, upstream):
    upstream.on("/", {"ok": True, "code": "c", "two": [1, 2]})
    upstream.on("/pages", [1])
    upstream.on("/nothing", [])
    upstream.on("/down", lambda request: web.Response(status=503))
    stack.apply(TEXT.replace("${URL}", upstream.url))
    stack.rpc(registry_pb2_grpc.PausesStub, "Pause", registry_pb2.Stop(scope="capability", name="paused"))
    sidecars = {agent: stack.start_sidecar(agent, wait=False) for agent in CATALOG["agents"]}
    return {agent: stack.client(sidecar.wait_until_ready()) for agent, sidecar in sidecars.items()}


def settled(stack, agent, **run):
    request = limits_pb2.GetBudgetsRequest(agent=agent, **run)
    report = stack.rpc(limits_pb2_grpc.LimitsStub, "GetBudgets", request)
    return not any(budget.reserved_micros for budget in report.budgets)


@trying(150)
@given(
    agent=st.sampled_from(list(CATALOG["agents"])),
    capability=st.sampled_from(list(CATALOG["capabilities"])),
    params=params,
    context_keys=st.sampled_from([["user", "team"], ["user", "team"], ["user"], []]),
    has_spent=st.sampled_from([False] * 49 + [True]),  # seldom, as a lease takes a second to settle
)
@example("capped", "batched", {"ids": list(range(8))}, ["user"], False)
@example("capped", "flow.each", {"next_steps": [1, 2]}, ["user"], False)
@example("capped", "varied", {"code": "a"}, ["user"], False)
@example("capped", "pay.checked", {"code": "b"}, ["user"], False)
@example("capped", "pay", {"amount": 11}, ["user"], False)
@example("capped", "export.unfollowed", {}, ["user"], False)
@example("budgeted", "flow.pay", {"next_steps": [2, 4, 5]}, ["user"], False)
@example("budgeted", "flow.dependent", {"ids": [1, 2, 3], "next_steps": [1], "code": "a"}, ["user"], False)
@example("asking", "batched", {"ids": list(range(6))}, ["user"], False)
@example("budgeted", "batched", {"ids": list(range(6))}, ["user"], True)
@example("budgeted", "pay.batched", {"ids": list(range(4)), "amount": 4}, ["user"], True)
@example("asking", "pay", {"amount": 7}, ["user"], True)
@example("asking", "pay.checked", {"ids": list(range(5))}, ["user"], False)
@example("capped", "fallen", {}, [], False)
def test_explain_a_dry_run_and_the_call_agree(
    stack, upstream, clients, agent, capability, params, context_keys, has_spent
):
    name = uuid.uuid4().hex
    scope = {"run_id": name, "context": {"case": name} | dict.fromkeys(context_keys, name)}
    run = clients[agent].run(name, context=scope["context"], timeout=60)
    if has_spent and "user" in context_keys:
        run.call("pay", {"amount": 4}).unwrap()
        eventually(lambda: settled(stack, agent, **scope), "the lease to be settled")

    request = explain_pb2.ExplainRequest(agent=agent, capability=capability, params_json=json.dumps(params), **scope)
    explained = stack.rpc(explain_pb2_grpc.ExplainerStub, "Explain", request)
    (verdict,) = run.dry_run([(capability, params)], full=True).data["calls"]
    sent = len(upstream.seen)
    outcome = run.call(capability, params, full=True)
    code = outcome.error.code if outcome.error else ""

    if not verdict["allowed"]:
        assert explained.code == verdict["error"]["code"] == code
        assert "no" in [reason.verdict for reason in explained.reasons]
        assert (outcome.cost, len(upstream.seen)) == (0, sent)
    elif "approval" in verdict["subject_to"]:
        assert explained.code == "APPROVAL_REQUIRED"
        # A workflow's step and another query's part ask for themselves, once their turn has come.
        assert code == "APPROVAL_REQUIRED" or outcome.status.name == "DEGRADED"
        assert stack.audit(run_id=name, code="APPROVAL_REQUIRED")
    else:
        assert explained.code == code == ""
        assert any(f"costs {verdict['cost']}," in reason.detail for reason in explained.reasons) or not verdict["cost"]
        if OPEN_ENDED.intersection(verdict["subject_to"]) or capability == "fallen":
            assert outcome.cost >= verdict["cost"]
        else:
            assert (outcome.status.name, outcome.cost) == ("OK", Decimal(verdict["cost"]))


@pytest.mark.parametrize("capability", ["pay.batched", "pay.checked", "flow.pay", "cached"])
def test_an_answer_that_is_stored_needs_no_room_in_a_budget(clients, upstream, capability):
    name, given = uuid.uuid4().hex, {"ids": [1, 2, 3], "next_steps": [1], "code": "a"}
    run = clients["budgeted"].run(name, context={"user": name}, timeout=60)
    first = run.call(capability, given, idempotency_key="key").unwrap()
    sent = len(upstream.seen)
    assert run.call(capability, given | {"ids": [4, 5, 6]}).error.code == "BUDGET_EXCEEDED"
    assert run.call(capability, given, idempotency_key="key").unwrap() == first
    assert len(upstream.seen) == sent


def test_an_action_whose_preconditions_query_needs_approval_runs_once_that_is_given(stack, clients):
    run = clients["budgeted"].run("watched", context={"user": "watched"}, idempotency_key="key")
    stack.reach("approvals", "approve", run.call("pay.watched", {"amount": 6}).data["approval_id"])
    assert [run.call("pay.watched", {"amount": 6}).ok for _ in range(2)] == [True, True]


def test_a_replay_finds_the_calls_that_a_lower_max_cost_would_refuse(stack, upstream, clients, tmp_path):
    run = clients["capped"].run("replayed")
    assert run.call("batched", {"ids": [1, 2, 3]}).ok and run.call("batched", {"ids": [1]}).ok
    stack.audit(2, run_id="replayed")
    lowered = tmp_path / "catalog.yaml"
    lowered.write_text(TEXT.replace("${URL}", upstream.url).replace("max_cost: 0.02", "max_cost: 0.01"))
    printed = stack.reach("replay", "replayed", "--catalog", lowered, check=False).stdout
    assert printed.count("This call would cost 0.016, and the most for one call is 0.01.") == 1
    assert printed.count("BUDGET_EXCEEDED") == 1
