"""Approvals, and the inbox's webhook."""

import hmac
import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web

from agent_reach.runtime.tokens import Role
from agent_reach.v1 import approvals_pb2 as pb
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from tests.support.processes import eventually
from tests.support.stack import Stack

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
capabilities:
  refund: &refund
    kind: action
    connector: api
    description: Refund an order.
    input: {type: object, properties: {order: {type: string}, amount: {type: number}}}
    request: {method: POST, path: "/orders/{order}"}
    approval: {when: {"params.amount > `100`": true}, reason: "Over <100>."}
  hurried: {<<: *refund, approval: {expires: 1s}}
  export: {<<: *refund, kind: query, approval: false}
  hooked: *refund
  costly: {<<: *refund, cost: 1}
agents:
  support:
    allow: [{capability: "*", actions: true}, {capability: export, approval: true}]
    run_budget: 1
    run_budget_approval: true
"""

orders = (f"o{number}-" for number in itertools.count())


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    env = {"REACH_INBOX_WEBHOOK": f"{upstream.url}/hook/hidden", "REACH_INBOX_WEBHOOK_SECRET": "shared"}
    with Stack(tmp_path_factory.mktemp("stack"), env=env) as stack:
        yield stack


@pytest.fixture(scope="module")
def client(stack, upstream):
    stack.apply(CATALOG % {"url": upstream.url})
    return stack.client("support")


@pytest.fixture
def large():
    return {"order": next(orders), "amount": 500}


def asked(outcome):
    assert outcome.error.code == "APPROVAL_REQUIRED", outcome
    return outcome.data["approval_id"]


def approve(stack, approval_id, token=None):
    stack.rpc(ApprovalsStub, "Decide", pb.Decision(id=approval_id, approve=True), token)


def in_inbox(stack, approval_id):
    return any(notice.subject == approval_id for notice in stack.notices())


def test_an_approval_is_waited_for_and_lets_one_call_through(stack, client, upstream, large):
    assert client.call("refund", {"order": "small", "amount": 100}).ok
    approval = asked(client.call("refund", large))
    assert asked(client.call("refund", large)) == approval
    assert in_inbox(stack, approval)
    assert [record["params"] for record in stack.records("approvals") if record["id"] == approval] == [large]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.call, "reach.approval", {"id": approval}, timeout=60)
        stack.reach("approvals", "approve", approval, "--note", "Go on.")
        assert waiting.result().data == {"state": "approved", "note": "Go on."}
        outcomes = list(pool.map(lambda _: client.call("refund", large, repeat=True), range(5)))
    assert sum(outcome.ok for outcome in outcomes) == len(upstream.requests(f"/orders/{large['order']}")) == 1
    assert not in_inbox(stack, approval)
    assert asked(client.call("refund", large)) != approval
    with pytest.raises(grpc.RpcError, match="It was approved by admin"):
        approve(stack, approval)


def test_an_approval_is_bound_to_its_parameters_and_end_user(stack, client, large):
    first, second = client.run("r", context={"user": "a"}), client.run("r", context={"user": "b"})
    approval = asked(first.call("refund", large))
    approve(stack, approval, stack.token(Role.APPROVER))
    assert asked(first.call("refund", large | {"amount": 501})) != approval
    assert asked(second.call("refund", large)) != approval
    assert second.call("reach.approval", {"id": approval}).data["state"] == "expired"
    assert first.call("refund", large, idempotency_key="k").ok
    assert first.call("refund", large, idempotency_key="k").ok, "a replay needs no second approval"


def test_an_agent_cannot_approve_its_own_call(stack, client, large):
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        approve(stack, asked(client.call("refund", large)), stack.token(Role.AGENT, "support"))


@pytest.mark.parametrize("capability", ["refund", "export"])
def test_a_call_that_took_no_effect_frees_its_approval(stack, client, upstream, large, capability):
    approve(stack, asked(client.call(capability, large)))
    upstream.on(f"/orders/{large['order']}", lambda request: web.Response(status=409))
    assert client.call(capability, large).error.code == "UPSTREAM_ERROR"
    upstream.on(f"/orders/{large['order']}", {})
    assert client.call(capability, large).ok
    asked(client.call(capability, large))


def test_a_denial_stands_and_is_audited(stack, client, large):
    approval = asked(client.call("refund", large, run_id=large["order"]))
    stack.rpc(ApprovalsStub, "Decide", pb.Decision(id=approval, note="Not ours."))
    error = client.call("refund", large).error
    assert (error.code, error.message) == ("NOT_ALLOWED", "A person refused this call. Not ours.")
    with pytest.raises(grpc.RpcError, match="decided already"):
        approve(stack, approval)
    assert stack.audit(run_id=large["order"], code="NOT_ALLOWED")[0]["details"]["by"] == "admin"


def test_a_request_expires_and_leaves_the_inbox(stack, client, large):
    approval = asked(client.call("hurried", large))
    assert client.call("reach.approval", {"id": approval}, timeout=60).data["state"] == "expired"
    eventually(lambda: not in_inbox(stack, approval))


def test_a_person_lets_one_call_go_over_the_runs_budget(stack, client, large):
    run = client.run(large["order"])
    assert run.call("costly", {"order": "first", "amount": 1}).ok
    approve(stack, asked(run.call("costly", large)))
    over_budget = run.call("costly", large)
    assert "budget" in over_budget.error.message
    approve(stack, asked(over_budget))
    assert run.call("costly", large).ok
    asked(run.call("costly", {"order": "third", "amount": 1}))
    asked(client.call("costly", large))


def test_the_webhook_gets_a_signed_notice_until_it_takes_it(stack, client, upstream, large):
    tries = Counter()

    async def fail_once(request):
        notice = await request.json()
        tries[notice["subject"]] += 1
        return web.Response(status=503 if "hooked" in notice["message"] and tries[notice["subject"]] == 1 else 200)

    upstream.on("/hook", fail_once)
    approval = asked(client.call("hooked", large))
    eventually(lambda: tries[approval] == 2)
    sent = upstream.requests("/hook")
    assert sent[-1].headers["x-reach-signature"] == "sha256=" + hmac.digest(b"shared", sent[-1].body, "sha256").hex()
    assert "Over &lt;100&gt;." in sent[-1].json["text"]
    assert "hidden" not in stack.control_plane.log
