"""The MCP connector over streamable HTTP, against the SDK's own server in both versions of the protocol."""

import asyncio
import socket
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
import uvicorn
from starlette.responses import JSONResponse, Response

from agent_reach.cli.importers.mcp import import_mcp, server_settings
from agent_reach.common import exact_json
from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.connectors.base import Credential
from tests.support.balancer import Balancer
from tests.support.budgets import needs_memory
from tests.support.connectors import Driven, until
from tests.support.mcp_sdk_server import application
from tests.support.processes import free_port

CURRENT = "2026-07-28"
TOKEN = Credential("bearer", "a-long-secret")


class Upstream:
    """`instead` answers the next tool call in the server's place."""

    def __init__(self, is_old):
        self.is_old, self.port = is_old, free_port()
        self.instead, self.calls, self.versions = None, 0, set()

    def connector(self, credential=TOKEN, **settings):
        return Driven({"mcp": {"url": f"http://127.0.0.1:{self.port}/mcp", **settings}}, credential)

    @asynccontextmanager
    async def running(self):
        self._app = application()
        config = uvicorn.Config(self, lifespan="on", log_level="critical", timeout_graceful_shutdown=0.1)
        web = uvicorn.Server(config)
        serving = asyncio.create_task(web.serve([socket.create_server(("127.0.0.1", self.port))]))
        await until(lambda: web.started)
        try:
            yield self
        finally:
            web.should_exit = True
            await serving

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        version = headers.get("mcp-protocol-version")
        if headers.get("authorization") != f"Bearer {TOKEN.secret}":
            return await Response(status_code=401)(scope, receive, send)
        if self.is_old and version == CURRENT:
            return await Response(status_code=400)(scope, receive, send)
        unread = [await receive()]
        if b"tools/call" in unread[0]["body"]:
            self.calls += 1
            self.versions.add(version)
            if instead := self.instead:
                self.instead = None
                response = instead if isinstance(instead, Response) else instead(exact_json.loads(unread[0]["body"]))
                return await response(scope, receive, send)

        async def replay():
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)


@pytest.fixture(params=["old", "current"])
async def upstream(request):
    async with Upstream(request.param == "old").running() as running:
        yield running


async def test_a_tool_is_called_in_the_version_that_the_server_speaks(upstream):
    async with upstream.connector(max_message_bytes=5_000_000) as server:
        assert await server.call({"tool": "repeat"}, {"text": "页", "times": 300_000}) == {"result": "页" * 300_000}
        assert (await server.failure({"tool": "repeat"}, {"text": "x", "times": 6_000_000})).code == Code.TOO_LARGE
        assert (await server.failure({"tool": "hang"}, timeout=0.2)).effect is Effect.UNKNOWN
        assert await server.call({"tool": "repeat"}, {"text": TOKEN.secret}) == {"result": "[credential]"}
    assert upstream.versions == {"2025-11-25" if upstream.is_old else CURRENT}


@pytest.mark.parametrize(
    ("media_type", "framing"), [("application/json", b"%s"), ("text/event-stream", b"data: %s\r\n\r\n")]
)
async def test_numbers_go_both_ways_exactly(upstream, media_type, framing):
    def echo(request):
        result = {"resultType": "complete", "content": [], "structuredContent": request["params"]["arguments"]}
        body = exact_json.encode({"jsonrpc": "2.0", "id": request["id"], "result": result})
        return Response(framing % body, media_type=media_type)

    upstream.instead = echo
    values = {"amount": Decimal("1234567890123456.71"), "id": 9007199254740993}
    async with upstream.connector() as server:
        assert await server.call({"tool": "repeat"}, values) == values


async def test_each_failure_has_the_effect_that_it_proves_and_nothing_is_sent_twice(upstream):
    cases = [
        (Response(status_code=401), Effect.NONE, Cause.CREDENTIAL),
        (Response(status_code=429), Effect.NONE, Cause.TRANSIENT),
        (Response(status_code=502), Effect.UNKNOWN, Cause.TRANSIENT),
        (Response(status_code=202), Effect.UNKNOWN, Cause.PERMANENT),
        (JSONResponse({"not": "json-rpc"}), Effect.UNKNOWN, Cause.PERMANENT),
        (Response(": cut short\n\n", media_type="text/event-stream"), Effect.UNKNOWN, Cause.TRANSIENT),
    ]
    async with upstream.connector() as server:
        for response, effect, cause in cases:
            upstream.instead = response
            failure = await server.failure({"tool": "repeat"}, {"text": "x"})
            assert (failure.effect, failure.cause) == (effect, cause), failure
    assert upstream.calls == len(cases)


async def test_a_call_that_the_python_sdk_turns_away_had_no_effect(upstream):
    async with upstream.connector() as server:
        for name, words in [("repeat", "Field required"), ("absent", "Unknown tool")]:
            failure = await server.failure({"tool": name}, kind="action")
            assert failure.effect is Effect.NONE and words in failure.message


async def test_an_action_is_not_sent_on_a_connection_that_the_server_may_be_closing():
    async with (
        Upstream(is_old=False).running() as upstream,
        Balancer(f"http://127.0.0.1:{upstream.port}/mcp") as balancer,
        Driven({"mcp": {"url": balancer.url}}, TOKEN) as server,
    ):
        await server.call({"tool": "repeat"}, {"text": "x"}, kind="action")
        await balancer.idle()
        balancer.forget()
        assert await server.call({"tool": "repeat"}, {"text": "x"}, kind="action") == {"result": "x"}


async def test_a_refused_credential_is_reported_as_one(upstream):
    async with upstream.connector(Credential("bearer", "wrong")) as server:
        failure = await server.failure({"tool": "repeat"})
    assert (failure.effect, failure.cause) == (Effect.NONE, Cause.CREDENTIAL)


async def test_a_restarted_server_is_reached_again_and_calls_in_between_had_no_effect():
    upstream = Upstream(is_old=True)
    async with upstream.connector() as server:
        async with upstream.running():
            await server.call({"tool": "repeat"}, {"text": "x"})
        async with upstream.running():
            forgotten = await server.failure({"tool": "repeat"}, {"text": "x"})
            assert await server.call({"tool": "repeat"}, {"text": "x"}) == {"result": "x"}
        for failure in [forgotten, await server.failure({"tool": "repeat"}), await server.failure({"tool": "repeat"})]:
            assert (failure.effect, failure.cause) == (Effect.NONE, Cause.TRANSIENT), failure


async def test_an_import_from_a_url_names_the_token_and_pins_what_a_sidecar_will_find(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN.secret)
    async with Upstream(is_old=False).running() as upstream:
        url = f"http://127.0.0.1:{upstream.port}/mcp"
        settings = server_settings([url], env={}, headers={"X-Team": "a"})
        with pytest.raises(ValueError, match="--token-env"):
            await asyncio.to_thread(import_mcp, "shop", settings, token_env=None, trust_hints=False)
        draft = await asyncio.to_thread(import_mcp, "shop", settings, token_env="SHOP_TOKEN", trust_hints=False)
        async with Driven(draft.connectors["shop"], TOKEN) as server:
            assert await server.call(draft.capabilities["shop.repeat"]["request"], {"text": "x"}) == {"result": "x"}
    assert draft.credentials == {"shop": {"bearer": {"env": "SHOP_TOKEN"}}}
    assert draft.connectors == {"shop": {"mcp": {"url": url, "headers": {"X-Team": "a"}}, "credential": "shop"}}
    assert not server.notices


async def test_a_large_result_is_read_only_when_there_is_memory(upstream):
    async with upstream.connector() as server:
        result = await needs_memory(lambda: server.call({"tool": "repeat"}, {"text": "x", "times": 300_000}))
    assert result == {"result": "x" * 300_000}
