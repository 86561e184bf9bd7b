"""What large replies, parameters and unread streams do to a sidecar. `make bench-wide ARGS=memory` has the figures."""

import asyncio
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from aiohttp import web

from agent_reach import AsyncClient
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from tests.support.events import HOOKS, consume, receiving_stack
from tests.support.memory import memory
from tests.support.processes import eventually, free_port

MB = 10**6
WELL_UNDER_THE_CHARTS_LIMIT = 350 * MB
REPLIES = {
    "ticks": json.dumps([{"at": n, "bid": {"price": 1.5}, "ask": [2.5]} for n in range(MB // 52)]),
    "prices": "[" + "12.34,0.125," * (15 * MB // 12) + "1.5]",
    "dense": "[" + "[[[]]]," * (15 * MB // 7) + "[]]",
    "page": json.dumps(["x" * 100] * 2000),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    for name, body in REPLIES.items():
        upstream.on(f"/{name}", lambda _, body=body: web.Response(text=body, content_type="application/json"))
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "note": {"type": "string"}}}
    read = {
        "kind": "query",
        "connector": "api",
        "description": "Read.",
        "input": schema,
        "request": {"path": "/{name}"},
    }
    catalog = {
        "connectors": {"api": {"http": {"base_url": upstream.url}}, "hooks": HOOKS},
        "capabilities": {
            "read": read,
            "cached": read | {"cache": {"ttl": "1h"}},
            "write": read | {"kind": "action"},
            "news": {"kind": "subscription", "connector": "hooks", "description": "News."},
        },
        "agents": {"agent": {"allow": [{"capability": "*", "actions": True}]}},
    }
    with receiving_stack(tmp_path_factory.mktemp("memory")) as stack:
        stack.apply(catalog)
        yield stack


@pytest.fixture(scope="module")
def usual(stack):
    return stack.start_sidecar("agent")


@pytest.fixture(scope="module")
def tight(stack):
    port = free_port()
    sidecar = stack.start_sidecar("agent", "--call-memory-mb", 4, "--mcp-listen", f"127.0.0.1:{port}")
    sidecar.mcp = f"http://127.0.0.1:{port}/mcp"
    return sidecar


async def codes(sidecar, count, capability, params, timeout=60):
    async with AsyncClient(sidecar.address) as client:
        outcomes = await asyncio.gather(*(client.call(capability, params, timeout=timeout) for _ in range(count)))
    return Counter(outcome.error.code if outcome.error else "OK" for outcome in outcomes)


@pytest.mark.parametrize(
    ("count", "name", "code"), [(50, "ticks", "OK"), (1, "prices", "OK"), (1, "dense", "TOO_LARGE")]
)
async def test_by_default_large_replies_leave_a_sidecar_well_within_its_memory(usual, count, name, code):
    assert await codes(usual, count, "read", {"name": name}) == {code: count}
    assert memory(usual.pid, "VmHWM") < WELL_UNDER_THE_CHARTS_LIMIT


def test_an_action_whose_reply_cannot_fit_is_not_to_be_repeated(stack, tight):
    error = stack.client(tight).call("write", {"name": "ticks"}).error
    assert (error.code, error.retryable) == ("TOO_LARGE", False)
    assert "Do not repeat it" in error.suggestion


async def test_cached_results_and_fetches_take_turns_and_give_their_memory_back(tight):
    assert await codes(tight, 40, "cached", {"name": "page"}) == {"OK": 40}
    async with AsyncClient(tight.address) as client:
        ref = (await client.call("cached", {"name": "page"})).ref
        assert all(outcome.ok for outcome in await asyncio.gather(*(client.fetch(ref, "[0]") for _ in range(4))))


async def test_large_parameters_wait_and_then_are_refused_unsent_while_small_calls_pass(tight, upstream):
    released, params = upstream.hold("/held"), {"name": "held", "note": "x" * 600_000}
    first = asyncio.create_task(codes(tight, 1, "read", params))
    await asyncio.to_thread(eventually, lambda: upstream.requests("/held"))
    assert await codes(tight, 3, "read", params, timeout=1) == {"OVERLOADED": 3}
    assert await codes(tight, 1, "read", {"name": "small"}) == {"OK": 1}
    released.set()
    assert await first == await codes(tight, 1, "read", params) == {"OK": 1}
    assert len(upstream.requests("/held")) == 2


async def test_the_mcp_endpoint_refuses_large_bodies_that_it_has_no_memory_for(tight, upstream):
    released, arguments = upstream.hold("/posted"), {"name": "posted", "note": "x" * 600_000}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read", "arguments": arguments}}
    async with httpx.AsyncClient(
        timeout=60, trust_env=False, headers={"accept": "application/json, text/event-stream"}
    ) as http:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        opened = await http.post(tight.mcp, json=request | {"method": "initialize", "params": hello})
        http.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        posts = [asyncio.create_task(http.post(tight.mcp, json=request | {"id": id})) for id in range(2, 32)]
        await asyncio.wait(posts, return_when=asyncio.FIRST_COMPLETED)
        released.set()
        assert {reply.status_code for reply in await asyncio.gather(*posts)} == {200, 503}


def test_large_events_reach_each_subscriber_once_and_in_order_when_they_must_share_memory(stack, tight):
    client = stack.client(tight)
    sizes = [100_000, 100_000, 400_000, 10] * 3
    stack.hooks.emit("hooks", *({"n": n, "text": "x" * size} for n, size in enumerate(sizes)))
    with ThreadPoolExecutor() as threads:
        taken = threads.map(lambda name: consume(client, "news", len(sizes), consumer=name), "abcdef")
    assert [[event.data["n"] for event in events] for events in taken] == [list(range(len(sizes)))] * 6


def test_a_stream_that_is_not_read_loses_its_queries_results_and_does_not_stop_other_clients(stack, tight):
    calls = [pb.Call(id=id, capability="cached", params_json='{"name": "page"}', full=True) for id in range(60)]
    with grpc.insecure_channel(tight.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        before = len(stack.audit(at_least=0, capability="cached"))
        responses = SidecarStub(channel).Reach(iter([pb.ReachRequest(calls=calls)]))
        stack.audit(at_least=before + len(calls), capability="cached")
        assert stack.client(tight).call("read", {"name": "page"}, full=True).ok
        assert {outcome.error.code for response in responses for outcome in response.outcomes} == {"", "OVERLOADED"}
