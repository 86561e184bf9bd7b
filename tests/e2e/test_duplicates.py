"""Callers that go away, and identical actions from other runs, through each interface."""

import asyncio
import http.client
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from agent_reach import AsyncClient, Provider, Refused
from agent_reach.v1 import sidecar_pb2
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from tests.support.processes import PATIENCE, eventually, frozen
from tests.support.providers import served
from tests.support.shop import start_with_mcp

CATALOG = """
connectors:
  shop: {http: {base_url: "URL"}}
capabilities:
  order: &order
    kind: action
    connector: shop
    description: Place an order.
    input: {type: object, properties: {item: {type: string}}}
    request: {method: POST, path: "/orders/{item}"}
  checkout:
    kind: action
    description: Place an order, as a workflow.
    input: {type: object, properties: {item: {type: string}}}
    steps: [{id: placed, capability: order, params: {item: "{item}"}}]
  hurry:
    <<: *order
    request: {method: POST, path: /busy}
    retry: {attempts: 1}
    result: {fields: [id]}
    fallback: [{capability: order}]
agents:
  clerk:
    allow:
      - {capability: hurry, actions: true}
      - {capability: order, actions: true}
      - {capability: checkout, actions: true}
      - {capability: stock.*, rate_limit: 2/min}
  stock: {provides: [stock.*]}
"""
ACTIONS = ["order", "checkout"]
OUTCOME = "agent-reach/outcome"
items = (f"item{number}-" for number in itertools.count())


@pytest.fixture(scope="module")
def sidecars(stack, upstream):
    stack.apply(CATALOG.replace("URL", upstream.url))
    return [start_with_mcp(stack, "clerk") for _ in range(2)]


@pytest.fixture(scope="module")
def client(stack, sidecars):
    return stack.client(sidecars[1])


@pytest.fixture
def item():
    return next(items)


def post(sidecar, tool, item, run_id):
    """Writes a tool call, and returns its connection with the reply unread."""
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": {"item": item}, "_meta": meta | {"agent-reach/run-id": run_id}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    connection = http.client.HTTPConnection(urlsplit(sidecar.mcp_url).netloc, timeout=PATIENCE)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    connection.request("POST", "/mcp", body, headers)
    return connection


def result_of(connection):
    try:
        return json.load(connection.getresponse())["result"]
    finally:
        connection.close()


@pytest.mark.parametrize("capability", ACTIONS)
@pytest.mark.parametrize("interface", ["stream", "closed stream", "once", "mcp"])
async def test_a_frozen_sidecar_does_not_send_what_its_caller_has_made_elsewhere(
    stack, sidecars, client, upstream, item, interface, capability
):
    params, sleeper = {"item": item}, sidecars[0]
    async with AsyncClient(sleeper.address) as impatient:
        assert (await impatient.call(capability, {"item": f"other-{item}"})).ok
        with sleeper.channel() as channel:
            stub = SidecarStub(channel)
            stub.List(sidecar_pb2.ListRequest())
            with frozen(sleeper):
                if interface == "mcp":
                    post(sleeper, capability, item, item).close()
                elif interface == "once":
                    call = sidecar_pb2.Call(capability=capability, params_json=json.dumps(params), run_id=item)
                    rpc = stub.ReachOnce.future(call)
                    await asyncio.sleep(0.1)  # nothing shows that it has been written
                    rpc.cancel()
                else:
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(impatient.call(capability, params, run_id=item), 0.1)
                    if interface == "closed stream":
                        await impatient.close()
                assert (await asyncio.to_thread(client.call, capability, params, run_id=item)).ok
                await asyncio.sleep(0.6)  # the length of the freeze, in which that answer is acknowledged
            assert (await impatient.call(capability, {"item": f"later-{item}"})).ok
    separate = client.call(capability, params, idempotency_key=item)  # which takes its turn after any other
    assert separate.status.name == "OK"
    assert len(upstream.requests(f"/orders/{item}")) == 2


@pytest.mark.parametrize("capability", ACTIONS)
def test_an_unheard_success_answers_neither_another_key_nor_another_run(stack, client, upstream, item, capability):
    released, params = upstream.hold(f"/orders/{item}"), {"item": item}
    first = client.call(capability, params, idempotency_key=f"{item}a", run_id=f"{item}a", timeout=1.5)
    assert first.error.code == "OUTCOME_UNKNOWN" if capability == "order" else "job" in first.data
    released.set()
    stack.audit(run_id=f"{item}a", capability="order", status="STATUS_OK")

    refusal, second, third = (client.call(capability, params, idempotency_key=item, run_id=item) for _ in range(3))
    assert (refusal.error.code, "held" in refusal.data_json) == ("DUPLICATE_ACTION", True)
    assert [(each.ok, each.replayed) for each in (second, third)] == [(True, False), (True, True)]
    retry = client.call(capability, params, run_id=f"{item}a")
    assert (retry.ok, retry.replayed, "not sent again" in retry.text) == (True, True, True)
    assert len(upstream.requests(f"/orders/{item}")) == 2


def leave_unheard(stack, client, upstream, item):
    released = upstream.hold(f"/orders/{item}")
    assert client.call("order", {"item": item}, run_id=item, timeout=1).error.code == "OUTCOME_UNKNOWN"
    released.set()
    stack.audit(run_id=item, capability="order", status="STATUS_OK")


@pytest.mark.parametrize("capability", ["checkout", "hurry"])
def test_an_unheard_success_answers_no_step_or_fallback_under_another_key(stack, client, upstream, item, capability):
    upstream.on("/busy", lambda request: web.Response(status=429))
    leave_unheard(stack, client, upstream, item)
    refusal, second = (client.call(capability, {"item": item}, idempotency_key=item, run_id=item) for _ in range(2))
    assert (refusal.ok, "DUPLICATE_ACTION" in refusal.text) == (False, True)
    assert "held" not in refusal.text  # which the allowlist of `hurry` keeps in
    assert second.ok
    assert len(upstream.requests(f"/orders/{item}")) == 2


def test_a_workflow_says_which_steps_were_replayed(stack, client, upstream, item):
    leave_unheard(stack, client, upstream, item)
    outcome = client.call("checkout", {"item": item}, run_id=item)
    assert "were not sent again: placed." in outcome.summary
    assert len(upstream.requests(f"/orders/{item}")) == 1


def test_over_mcp_only_the_same_run_gets_an_unheard_outcome(stack, sidecars, upstream, item):
    released, sidecar = upstream.hold(f"/orders/{item}"), sidecars[0]
    dropped = post(sidecar, "order", item, item)
    eventually(lambda: upstream.requests(f"/orders/{item}"))
    dropped.close()
    result_of(post(sidecar, "order", f"other-{item}", item))  # by when the sidecar has seen that
    released.set()
    stack.audit(2, run_id=item, status="STATUS_OK")

    refusal, own = (result_of(post(sidecar, "order", item, run)) for run in ("another run", item))
    assert (refusal["isError"], refusal["_meta"][OUTCOME]["code"]) == (True, "DUPLICATE_ACTION")
    assert "held" in refusal["content"][0]["text"]
    assert (own["isError"], own["_meta"][OUTCOME]["replayed"]) == (False, True)
    assert len(upstream.requests(f"/orders/{item}")) == 1


def test_an_mcp_action_with_no_key_keeps_nothing_once_it_is_answered(stack, sidecars, item):
    with stack.redis.servers[0].client() as redis:
        before = set(redis.keys("reach:{actions}:claim:*"))
        assert not result_of(post(sidecars[0], "order", item, item))["isError"]
        eventually(lambda: set(redis.keys("reach:{actions}:claim:*")) <= before, "the claim to go", timeout=10)


@pytest.mark.parametrize("capability", ACTIONS)
def test_ten_identical_orders_with_ten_keys_take_turns(stack, sidecars, client, upstream, item, capability):
    async def slowly(request):
        await asyncio.sleep(0.05)
        return {}

    upstream.on(f"/orders/{item}", slowly)
    with ThreadPoolExecutor(10) as pool:
        options = [{"idempotency_key": f"{item}{number}", "timeout": PATIENCE} for number in range(10)]
        outcomes = list(pool.map(lambda each: client.call(capability, {"item": item}, **each), options))
    assert [(each.status.name, each.replayed) for each in outcomes] == [("OK", False)] * 10
    assert len(upstream.requests(f"/orders/{item}")) == 10


def test_a_function_that_refuses_its_parameters_has_used_its_limit(stack, client):
    provider, ran = Provider(stack.start_sidecar("stock").address), []

    @provider.query("stock.count")
    def count(item: str) -> int:
        """Count an item."""
        ran.append(item)
        raise Refused("No such item", code="INVALID_PARAMS")

    with served(provider):
        eventually(lambda: client.call("stock.count", {"item": "x"}).error.code == "INVALID_PARAMS")
        codes = [client.call("stock.count", {"item": str(number)}).error.code for number in range(6)]
    assert (len(ran), codes[-1]) == (2, "RATE_LIMITED")


def test_a_frozen_sidecar_heeds_a_sessions_cancellation_that_overtakes_its_call(sidecars, client, upstream, item):
    sleeper = sidecars[0]
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    calling, cancelling = (
        http.client.HTTPConnection(urlsplit(sleeper.mcp_url).netloc, timeout=PATIENCE) for _ in range(2)
    )

    def send(connection, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more})
        connection.request("POST", "/mcp", body, headers)

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(cancelling, "initialize", hello, id=0)
    with cancelling.getresponse() as response:
        response.read()
        headers |= {"Mcp-Session-Id": response.headers["Mcp-Session-Id"], "MCP-Protocol-Version": "2025-11-25"}
    send(cancelling, "notifications/initialized", {})
    cancelling.getresponse().read()
    with closing(calling), closing(cancelling):
        with frozen(sleeper):  # the call's connection is new, so the sidecar reads it last
            send(calling, "tools/call", {"name": "order", "arguments": {"item": item}}, id=1)
            send(cancelling, "notifications/cancelled", {"requestId": 1})
            assert client.call("order", {"item": item}).ok
            time.sleep(0.6)  # the length of the freeze
        calling.getresponse().read()
    assert client.call("order", {"item": item}, idempotency_key=item).status.name == "OK"
    assert len(upstream.requests(f"/orders/{item}")) == 2
