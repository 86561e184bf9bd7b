"""The MCP endpoint and `reach mcp`, through the official clients."""

import asyncio
import contextlib
import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters

from tests.support.processes import PATIENCE, eventually
from tests.support.shop import TOOLS, TRACE_ID, TRACEPARENT, open_shop, start_with_mcp
from tests.support.tools import tool_folder

CURRENT, PREVIOUS = "2026-07-28", "2025-11-25"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": CURRENT, "io.modelcontextprotocol/clientCapabilities": {}}
OUTCOME = "agent-reach/outcome"


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    open_shop(stack, upstream)
    return start_with_mcp(stack, "clerk", "--mcp-host", "clerk.internal")


def reach_mcp(sidecar, *options):
    return [sys.executable, "-m", "agent_reach.cli", "mcp", "--sidecar", sidecar.address, *options]


def request_for(tool, arguments, meta=None):
    """The headers and the body. `arguments` is JSON text."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"MCP-Protocol-Version": CURRENT, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    params = f'{{"name": "{tool}", "arguments": {arguments}, "_meta": {json.dumps(ENVELOPE | (meta or {}))}}}'
    return headers, f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'


def post(sidecar, tool, arguments, meta=None, headers=None):
    usual, body = request_for(tool, arguments, meta)
    return httpx.post(sidecar.mcp_url, content=body, headers=usual | (headers or {}), timeout=PATIENCE)


def text_of(response):
    return response.json()["result"]["content"][0]["text"]


def extra_orders(count):
    entry = {"kind": "query", "connector": "shop", "request": {"method": "GET", "path": "/orders/0"}}
    return {"capabilities": {f"orders.r{n}": entry | {"description": f"Sales report {n}."} for n in range(count)}}


@pytest.mark.parametrize("revision", [CURRENT, PREVIOUS])
@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_the_python_client_lists_calls_refunds_once_and_hears_of_changes(
    stack, sidecar, upstream, transport, revision
):
    command, *args = reach_mcp(sidecar)
    server = sidecar.mcp_url if transport == "http" else StdioServerParameters(command=command, args=args)
    heard = asyncio.Event()

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            heard.set()

    mode = "auto" if revision == CURRENT else "legacy"
    async with Client(server, mode=mode, message_handler=on_message) as client, contextlib.AsyncExitStack() as after:
        assert (client.protocol_version, client.server_capabilities.tools.list_changed) == (revision, True)
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert list(tools) == TOOLS
        assert [name for name, hints in tools.items() if not hints.read_only_hint] == ["orders_refund"]
        assert (tools["orders_refund"].destructive_hint, tools["orders_refund"].idempotent_hint) == (True, False)
        assert '{"status":"shipped"}' in (await client.call_tool("orders_get", {"id": 1})).content[0].text

        order = f"lost-{transport}-{revision}"
        for _ in range(2):
            result = await client.call_tool("orders_refund", {"order": order})
            assert result.is_error and result.meta[OUTCOME]["code"] == "OUTCOME_UNKNOWN"
            assert "Do not repeat it." in result.content[0].text
        assert len(upstream.requests(f"/refunds/{order}")) == 1

        if revision == CURRENT:
            changes = await after.enter_async_context(client.listen(tools_list_changed=True))
        after.callback(stack.apply, {}, part="extra")
        stack.apply(extra_orders(1), part="extra")
        await asyncio.wait_for(anext(aiter(changes)) if revision == CURRENT else heard.wait(), PATIENCE)
        assert "orders_r0" in [tool.name for tool in (await client.list_tools()).tools]


def test_the_typescript_client_lists_and_calls(sidecar):
    folder, script = tool_folder("mcp-clients"), Path(__file__).parents[1] / "support/mcp_client.mjs"
    command = [folder / "bin/node", script, folder, sidecar.mcp_url, *reach_mcp(sidecar)]
    runs = [json.loads(line) for line in subprocess.check_output(command, timeout=PATIENCE).splitlines()]
    assert [(run["transport"], run["revision"]) for run in runs] == [
        (transport, revision) for transport in ("http", "stdio") for revision in (PREVIOUS, CURRENT)
    ]
    assert all(run["tools"] == TOOLS and "shipped" in run["text"] for run in runs)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_declared_output_gives_structured_content_of_the_allowed_fields(stack, sidecar, upstream, mode):
    upstream.on("/bill", {"total": 1.5, "card": "4242"})
    fields = {"total": {"type": "number"}, "card": {"type": "string"}}
    bill = {"kind": "query", "description": "Read the bill.", "connector": "shop", "request": {"path": "/bill"}}
    bill |= {"output": {"type": "object", "properties": fields, "required": ["card"]}, "result": {"fields": ["total"]}}
    stack.apply({"capabilities": {"orders.bill": bill}}, part="extra")
    async with Client(sidecar.mcp_url, mode=mode) as client:
        schemas = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        content = (await client.call_tool("orders_bill")).structured_content
    stack.apply({}, part="extra")
    assert list(schemas["orders_bill"]["properties"]["result"]["properties"]) == ["total"]
    assert schemas["orders_get"] is None
    assert content == {"result": {"total": 1.5}, "note": ""}


async def test_a_truncated_result_is_accepted_by_a_validating_client_and_can_be_fetched(sidecar):
    async with Client(sidecar.mcp_url) as client:
        await client.list_tools()
        partial = await client.call_tool("orders_list")
        (ref,) = re.findall(r'call reach_fetch with ref "(\S+)"', partial.content[0].text)
        assert partial.meta[OUTCOME]["ref"] == ref
        assert partial.structured_content == {"note": partial.content[0].text}
        assert "Parcel 499" in (await client.call_tool("reach_fetch", {"ref": ref, "path": "[499]"})).content[0].text


async def test_a_large_catalog_is_three_tools_through_which_a_task_is_done(stack, sidecar, upstream):
    async with Client(sidecar.mcp_url) as client, contextlib.AsyncExitStack() as after:
        after.callback(stack.apply, {}, part="extra")
        stack.apply(extra_orders(27), part="extra")
        assert len((await client.list_tools()).tools) == 31
        stack.apply(extra_orders(28), part="extra")
        assert [tool.name for tool in (await client.list_tools()).tools] == ["reach_find", "reach_call", "reach_fetch"]
        found = (await client.call_tool("reach_find", {"intent": "refund an order"})).content[0].text
        best = found.partition(":\n")[2].split()[0]
        done = await client.call_tool("reach_call", {"capability": best, "params": {"order": "found"}})
        assert not done.is_error and len(upstream.requests("/refunds/found")) == 1

        async def find(**arguments):
            return (await client.call_tool("reach_find", arguments)).content[0].text

        assert found.count("\norders.") == 15
        assert await find(capability="orders.r7") == "orders.r7 [query] Sales report 7.\n (no parameters)"
        assert (await find(intent="refund an order; sales report", limit=2)).count("\norders.") == 4
        assert (await find(capability="orders.r1, orders.r2")).count("[query]") == 2
        assert "Did you mean orders.r17?" in await find(capability="order.r17")
        assert "\norders.r17() Sales report 17" in await find(group="orders")

        pinning = extra_orders(28)
        pinning["capabilities"]["orders.r3"] = pinning["capabilities"]["orders.r3"] | {"pinned": True}
        stack.apply(pinning, part="extra")
        assert [tool.name for tool in (await client.list_tools()).tools][2:] == ["orders_r3", "reach_fetch"]
        assert not (await client.call_tool("orders_r3", {})).is_error


def test_a_call_that_needs_approval_names_a_tool_to_wait_with(stack, sidecar):
    guarded = extra_orders(1)
    guarded["capabilities"]["orders.r0"]["approval"] = True
    stack.apply(guarded, part="extra")
    try:
        assert "Wait with reach_approval {" in text_of(post(sidecar, "orders_r0", "{}"))
        assert "No request has this id" in text_of(post(sidecar, "reach_approval", '{"id": "a"}'))
    finally:
        stack.apply({}, part="extra")


def test_the_run_context_and_trace_come_from_headers_before_meta(stack, sidecar):
    meta = {"agent-reach/run-id": "from-meta", "agent-reach/context": {"user": "m", "tenant": "t"}}
    post(sidecar, "orders_get", '{"id": 2}', meta | {"traceparent": TRACEPARENT})
    post(sidecar, "orders_get", '{"id": 2}', meta, {"Reach-Run-Id": "from-header", "Reach-Context": '{"user": "h"}'})
    (first,), (second,) = stack.audit(run_id="from-meta"), stack.audit(run_id="from-header")
    assert (first["context"], first["trace_id"]) == ({"user": "m", "tenant": "t"}, TRACE_ID)
    assert second["context"] == {"user": "h", "tenant": "t"}


@pytest.mark.parametrize(
    ("tool", "arguments", "headers", "cause"),
    [
        ("orders_get", '{"id": 1, "run_id": "mine", "full": true}', {}, "run_id"),
        ("reach_call", '{"capability": "orders.get", "params": {"id": 1}, "repeat": true}', {}, "repeat"),
        ("orders_get", '{"id": 1}', {"Reach-Context": "user=u-7"}, "Reach-Context must be a JSON object"),
    ],
)
def test_options_in_arguments_and_a_malformed_context_are_refused(sidecar, upstream, tool, arguments, headers, cause):
    before = len(upstream.seen)
    text = text_of(post(sidecar, tool, arguments, headers=headers))
    assert text.startswith("INVALID_PARAMS") and cause in text
    assert len(upstream.seen) == before


def test_a_forbidden_tool_looks_like_one_that_does_not_exist(sidecar):
    forbidden, missing = (text_of(post(sidecar, name, "{}")).split("\nSource")[0] for name in ("staff_list", "no_such"))
    assert forbidden.startswith("NOT_ALLOWED") and forbidden.replace("staff_list", "no_such") == missing


def test_numbers_stay_exact_over_http_and_stdio(stack, sidecar, upstream):
    amount = "12345678901234567890.123456789"
    post(sidecar, "orders_refund", f'{{"order": "exact-http", "amount": {amount}}}')
    _, line = request_for("orders_refund", f'{{"order": "exact-stdio", "amount": {amount}}}')
    command = reach_mcp(sidecar, "--run-id", "piped", "--context", "user=u-7")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(line, file=server.stdin, flush=True)
        assert "refunded" in server.stdout.readline()
    assert server.returncode == 0
    assert [seen.body.decode() for seen in upstream.requests("/refunds/exact")] == [f'{{"amount":{amount}}}'] * 2
    assert stack.audit(run_id="piped")[0]["context"] == {"user": "u-7"}


@pytest.mark.parametrize("retry", ["mcp", "grpc"])
def test_a_refund_sent_again_after_its_connection_broke_is_made_once(stack, sidecar, upstream, retry):
    order = f"broken-{retry}"
    path, params = f"/refunds/{order}", json.dumps({"order": order})
    released, url = upstream.hold(path), httpx.URL(sidecar.mcp_url)
    headers, body = request_for("orders_refund", params, {"agent-reach/run-id": order})
    with contextlib.closing(http.client.HTTPConnection(url.host, url.port)) as connection:
        connection.request("POST", url.path, body, headers)
        eventually(lambda: upstream.requests(path), "the refund")
    post(sidecar, "orders_get", '{"id": 1}')  # by its answer the sidecar has seen the connection close
    released.set()
    stack.audit(run_id=order)

    def refund():
        if retry == "mcp":
            return text_of(post(sidecar, "orders_refund", params))
        return stack.client(sidecar).call("orders.refund", params).text

    assert "held" in refund() and len(upstream.requests(path)) == 1
    assert "held" in refund() and len(upstream.requests(path)) == 2  # the answer was heard, so this one is meant


@pytest.mark.parametrize("revision", [CURRENT, PREVIOUS])
@pytest.mark.parametrize(
    ("header", "value", "status"),
    [("Origin", "https://other.example", 403), ("Origin", "http://localhost:1", 403), ("Host", "other.example", 421)],
)
def test_a_foreign_origin_or_host_is_refused(sidecar, revision, header, value, status):
    headers = {header: value, "MCP-Protocol-Version": revision}
    assert post(sidecar, "orders_get", '{"id": 1}', headers=headers).status_code == status


def test_a_host_that_was_named_is_served(sidecar):
    assert "shipped" in text_of(post(sidecar, "orders_get", '{"id": 1}', headers={"Host": "clerk.internal:80"}))


async def test_a_call_in_flight_is_answered_before_the_sidecar_stops(stack, sidecar, upstream):
    stopping, released = start_with_mcp(stack, "clerk"), upstream.hold("/refunds/late")
    async with Client(stopping.mcp_url, mode="legacy") as client:
        await client.list_tools()
        call = asyncio.create_task(client.call_tool("orders_refund", {"order": "late"}))
        await asyncio.to_thread(eventually, lambda: upstream.requests("/refunds/late"), "the refund")
        stopped = asyncio.create_task(asyncio.to_thread(stopping.stop))
        await asyncio.to_thread(eventually, lambda: "Draining" in stopping.log, "draining")
        released.set()
        assert "held" in (await call).content[0].text
        assert await stopped == 0
    assert "Traceback" not in stopping.log


def test_nothing_of_mcp_loads_unless_it_is_switched_on():
    code = "import sys, sidecar.main, agent_reach.cli.main; print({'mcp', 'uvicorn', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
