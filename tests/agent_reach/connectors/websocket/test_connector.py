import asyncio
from decimal import Decimal

import pytest
from websockets.asyncio.server import serve

from agent_reach.common import exact_json
from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.connectors.base import Credential
from agent_reach.runtime.memory import MemoryPool
from tests.support.balancer import Balancer
from tests.support.budgets import holding, needs_memory
from tests.support.connectors import Driven, until
from tests.support.processes import free_port

KEY = Credential("header", "a-long-secret", "X-Key")
ASK = {"json": {"do": "{do}", "value": "{value}"}}


class Upstream:
    """Greets, then does what each message says."""

    def __init__(self):
        self.handshakes, self.current_reservation = [], []

    def connector(self, path="/", credential=KEY, **settings):
        return Driven({"websocket": {"url": f"ws://127.0.0.1:{self.port}{path}", **settings}}, credential)

    def on_handshake(self, connection, request):
        self.handshakes.append(request.path)
        if request.path == "/moved":
            response = connection.respond(302, "")
            response.headers["Location"] = "/"
            return response
        return None if request.headers.get("x-key") == KEY.secret else connection.respond(401, "")

    async def converse(self, connection):
        await connection.send("Welcome")
        async for text in connection:
            message = exact_json.loads(text)
            reply = exact_json.dumps({"id": message.get("id"), "done": True, "value": message.get("value")})
            if message["do"] == "hold":
                self.current_reservation.append(reply)
            elif message["do"] == "drop":
                connection.transport.abort()
            else:
                for each in [
                    exact_json.dumps({"id": message.get("id"), "done": False}),
                    reply,
                    reply,
                    *self.current_reservation,
                ]:
                    await connection.send(each)


@pytest.fixture
async def upstream():
    upstream = Upstream()
    async with serve(upstream.converse, "127.0.0.1", 0, process_request=upstream.on_handshake) as server:
        upstream.port = server.sockets[0].getsockname()[1]
        yield upstream


async def ask(socket, value, do="echo", **options):
    return (await socket.call(ASK | {"reply_when": {"body.done": True}}, {"do": do, "value": value}, **options))[
        "value"
    ]


async def test_calls_share_a_connection_and_replies_are_matched_in_any_order(upstream):
    value = [Decimal("1234567890123456.70"), '","id":1 ../ --flag $(id)']
    async with upstream.connector(id_field="id") as socket:
        first = asyncio.create_task(ask(socket, "first", "hold"))
        await until(lambda: upstream.current_reservation)
        assert (await ask(socket, value), await first) == (value, "first")
        assert await ask(socket, KEY.secret) == "[credential]"
    assert len(upstream.handshakes) == 1


async def test_without_ids_a_second_reply_never_reaches_the_next_call(upstream):
    async with upstream.connector() as socket:
        assert [await ask(socket, number) for number in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("settings", [{}, {"id_field": "id"}])
async def test_a_message_with_no_reply_is_unknown_and_the_next_call_works(upstream, settings):
    request = ASK | {"reply_when": {"body.done": True}}
    async with upstream.connector(max_message_bytes=1000, **settings) as socket:
        assert (await socket.failure(request, {"do": "drop", "value": 0})).effect is Effect.UNKNOWN
        large = await socket.failure(request, {"do": "echo", "value": "x" * 1000})
        assert (large.code, large.effect) == (Code.TOO_LARGE, Effect.UNKNOWN)
        assert await ask(socket, 1) == 1
        assert (await socket.failure(request, {"do": "hold", "value": 0}, timeout=1)).effect is Effect.UNKNOWN
        assert await ask(socket, 2) == 2


async def test_a_failed_handshake_had_no_effect_and_a_redirect_is_not_followed(upstream):
    wrong = upstream.connector(credential=Credential("query", "wrong-secret", "key"))
    absent = Driven({"websocket": {"url": f"ws://127.0.0.1:{free_port()}"}})
    for socket, cause in [(wrong, Cause.CREDENTIAL), (upstream.connector("/moved"), Cause.TRANSIENT), (absent, None)]:
        async with socket:
            failure = await socket.failure({"text": "hello"})
        assert (failure.effect, failure.cause) == (Effect.NONE, cause or Cause.TRANSIENT)
    assert upstream.handshakes == ["/?key=wrong-secret", "/moved"]


async def test_an_idle_connection_is_kept_while_it_answers_and_replaced_once_a_balancer_has_dropped_it(upstream):
    async with (
        Balancer(f"ws://127.0.0.1:{upstream.port}") as balancer,
        Driven({"websocket": {"url": balancer.url, "id_field": "id"}}, KEY) as socket,
    ):
        await ask(socket, 0)
        await balancer.idle()
        assert (await ask(socket, 1), balancer.connections) == (1, 1)
        await balancer.idle()
        balancer.forget()
        assert await asyncio.gather(*(ask(socket, n, kind="action") for n in range(3))) == [0, 1, 2]
        assert balancer.connections == 2


async def test_a_large_reply_is_kept_only_when_there_is_memory_and_one_that_cannot_fit_is_refused(upstream):
    params = {"do": "echo", "value": [[]] * 50_000}
    async with upstream.connector(id_field="id") as socket:
        request = ASK | {"reply_when": {"body.done": True}}
        assert (await needs_memory(lambda: socket.call(request, params)))["value"] == params["value"]
    async with upstream.connector(id_field="id") as socket:
        with holding(MemoryPool(2**18)):
            assert (await socket.failure(request, params)).code == Code.TOO_LARGE
