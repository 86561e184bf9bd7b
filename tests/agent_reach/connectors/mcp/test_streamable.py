"""The MCP connector over streamable HTTP, against the SDK's own server in both versions of the protocol."""

import asyncio
import socket
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import JSONResponse, Response

from agent_reach.cli.importers.mcp import import_mcp, server_settings
from agent_reach.common import exact_json
from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.connectors.base import Attempt, Credential
from agent_reach.templates import scope_of
from tests.support.balancer import Balancer
from tests.support.budgets import needs_memory
from tests.support.connectors import Driven, until
from tests.support.mcp_sdk_server import application
from tests.support.processes import free_port
from tests.support.proxy import Proxy

CURRENT = "2026-07-28"
TOKEN = Credential("bearer", "a-long-secret")


class Upstream:
    """`instead` answers the next tool call in the server's place."""

    def __init__(self, is_old):
        self.is_old, self.port = is_old, free_port()
        self.instead, self.calls, self.versions = None, 0, set()
        self.users, self.caller = set(), None  # the X-User header of all requests, and of the last tool call
        self.tokens, self.sessions, self.status_for_unknown_session = {TOKEN.secret}, set(), 404

    def connector(self, credential=TOKEN, **settings):
        return Driven({"mcp": {"url": f"http://127.0.0.1:{self.port}/mcp", **settings}}, credential)

    @asynccontextmanager
    async def running(self):
        self.app, self.sessions = application(), set()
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
            return await self.app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        version = headers.get("mcp-protocol-version")
        self.users.add(headers.get("x-user"))
        if headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return await Response(status_code=401)(scope, receive, send)
        if (session := headers.get("mcp-session-id")) and session.encode() not in self.sessions:
            return await Response(status_code=self.status_for_unknown_session)(scope, receive, send)
        if self.is_old and version == CURRENT:
            return await Response(status_code=400)(scope, receive, send)
        unread = [await receive()]
        if b"tools/call" in unread[0]["body"]:
            self.calls, self.caller = self.calls + 1, headers.get("x-user")
            self.versions.add(version)
            if instead := self.instead:
                self.instead = None
                response = instead if isinstance(instead, Response) else instead(exact_json.loads(unread[0]["body"]))
                return await response(scope, receive, send)

        async def replay():
            return unread.pop() if unread else await receive()

        async def note_session(message):
            self.sessions |= {value for name, value in message.get("headers", ()) if name == b"mcp-session-id"}
            await send(message)

        return await self.app(scope, replay, note_session)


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


async def add_to_cart(server, user, credential=TOKEN, owner=""):
    send, _ = server.prepare({"tool": "add_to_cart"}, kind="action")
    reply = await send(Attempt(scope_of({}, {"user": user}), 60, credential, credential_owner=owner))
    return reply.status if reply.status != 200 else (reply.body["result"], *(["restarted"] if reply.note else []))


async def test_each_end_user_has_a_session_that_outlives_their_token():
    renewed = Credential("bearer", "the-renewed-secret")
    async with Upstream(is_old=True).running() as upstream, upstream.connector() as server:
        assert [await add_to_cart(server, user) for user in "aaba"] == [(1,), (2,), (1,), (3,)]
        assert await add_to_cart(server, "a", owner="one who only claims to be a") == (1,)
        upstream.tokens = {renewed.secret}
        assert await add_to_cart(server, "a") == 401
        assert await add_to_cart(server, "a", renewed) == (4,)
        upstream.instead = Response(status_code=403)
        assert await add_to_cart(server, "a", renewed) == 403
        assert await add_to_cart(server, "a", renewed) == (5,)


async def test_past_the_most_sessions_the_oldest_ends_and_its_user_is_told():
    async with Upstream(is_old=True).running() as upstream, upstream.connector(max_sessions=2) as server:
        carts = [await add_to_cart(server, user) for user in "abacab"]
        assert carts == [(1,), (1,), (2,), (1,), (3,), (1, "restarted")]
        assert await asyncio.gather(*(add_to_cart(server, user) for user in "vwxyz")) == [(1,)] * 5


async def test_a_session_is_shared_if_the_catalog_says_so():
    async with Upstream(is_old=True).running() as upstream, upstream.connector(shared_session=True) as server:
        assert [await add_to_cart(server, user) for user in "ab"] == [(1,), (2,)]


async def test_a_header_that_reads_the_context_is_each_end_users_own_on_every_request(upstream):
    async with upstream.connector(headers={"X-User": "{context.user}"}, shared_session=True) as mcp:
        for user in ("ann", "bob", "ann"):
            await mcp.failure({"tool": "unknown"}, context={"user": user})
            assert upstream.caller == user
        assert "context.user" in (await mcp.failure({"tool": "unknown"})).message
    assert upstream.users == {"ann", "bob"}


async def test_however_a_server_refuses_a_forgotten_session_the_call_runs_once_in_a_new_one():
    async with Upstream(is_old=True).running() as upstream, upstream.connector() as server:
        await add_to_cart(server, "a")
        for status in (400, 401, 403, 404, 410):
            upstream.status_for_unknown_session, upstream.sessions, upstream.calls = status, set(), 0
            assert (await add_to_cart(server, "a"), upstream.calls) == ((1, "restarted"), 1), status
        upstream.status_for_unknown_session, upstream.sessions = 500, set()
        assert [await add_to_cart(server, "a") for _ in range(2)] == [500, (1, "restarted")]


async def test_calls_to_a_stopped_server_have_no_effect_and_it_is_reached_once_it_is_back():
    upstream = Upstream(is_old=True)
    async with upstream.connector() as server:
        async with upstream.running():
            await server.call({"tool": "repeat"}, {"text": "x"})
        for failure in [await server.failure({"tool": "repeat"}, kind="action") for _ in range(2)]:
            assert (failure.effect, failure.cause) == (Effect.NONE, Cause.TRANSIENT), failure
        async with upstream.running():
            assert await server.call({"tool": "repeat"}, {"text": "x"}) == {"result": "x"}


async def test_an_import_names_the_transport_that_mcp_replaced():
    upstream = Upstream(is_old=True)
    async with upstream.running():
        upstream.app = MCPServer("old", log_level="CRITICAL").sse_app()
        settings = server_settings([f"http://127.0.0.1:{upstream.port}/sse"], headers={"Authorization": TOKEN.secret})
        with pytest.raises(ValueError, match=r"HTTP\+SSE.*/mcp"):
            await asyncio.to_thread(import_mcp, "shop", settings, token_env=None, trust_hints=False)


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


async def test_a_server_is_reached_through_a_proxy_with_a_login(upstream):
    async with Proxy() as proxy, upstream.connector() as server:
        proxy.make_default()
        assert await server.call({"tool": "repeat"}, {"text": "x"}) == {"result": "x"}
    assert set(proxy.targets) == {"127.0.0.1"}
