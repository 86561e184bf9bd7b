"""The sources that the control plane connects to, each through a broken connection."""

import asyncio
import json
import time

import nats
import pytest
from aiohttp import web

from agent_reach.common.wire import bearer
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import fleet_pb2
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from tests.support.events import consume, wait_for_source
from tests.support.processes import eventually
from tests.support.servers import running_nats
from tests.support.stack import Stack

TOKEN = "the-token-of-a-source"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), env={"SOURCE_TOKEN": TOKEN}) as stack:
        stack.start_control_plane()  # which must not run the sources a second time
        credentials = {"token": {"bearer": {"env": "SOURCE_TOKEN"}}}
        stack.apply({"credentials": credentials, "agents": {"agent": {"allow": [{"capability": "on.*"}]}}})
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client("agent")


def declare(stack, name, source, others=None, **subscription):
    """In place of the last test's."""
    entry = {"kind": "subscription", "description": "Events.", **({} if others else {"connector": "source"})}
    capabilities = {name: entry | subscription, **(others or {})}
    stack.apply({"connectors": {"source": source}, "capabilities": capabilities}, "source")


def told(events):
    return [(event.data, event.gap) for event in events]


def notices(stack, subject):
    return [notice.message for notice in stack.notices() if notice.subject == subject]


def on_nats(server, work):
    async def run():
        async with await nats.connect(server.url) as connection:
            return await work(connection)

    return asyncio.run(run())


def test_server_sent_events_resume_from_the_last_id(stack, client, upstream):
    async def stream(request):
        reply = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await reply.prepare(request)
        if request.headers.get("last-event-id") != "2":
            await reply.write(
                b": hello\n\nid: 1\ndata: 1\n\nevent: ping\ndata: 0\n\nid: 2\ndata: 2\n\nid: 3\ndata: cut"
            )
        else:
            await reply.write(f"id: 2\ndata: 2\n\nid: 3\ndata: {request.headers['authorization']}\n\n".encode())
            while request.transport:
                await asyncio.sleep(0.05)
        return reply

    upstream.on("/stream", stream)
    source = {"http": {"base_url": upstream.url}, "credential": "token"}
    declare(stack, "on.sse", source, request={"path": "/stream"}, events={"when": {"headers.event": "message"}})
    first, second, echo = told(consume(client, "on.sse", 3))
    assert [first, second] == [(1, False), (2, False)]
    assert echo[0].startswith("Bearer ") and TOKEN not in echo[0] and not echo[1]
    assert [seen.headers["authorization"] for seen in upstream.requests("/stream")] == [f"Bearer {TOKEN}"] * 2

    with stack.control_plane.channel() as channel:
        states, metadata = iter([fleet_pb2.SidecarState(name="a")]), bearer(stack.token(Role.AGENT, "agent"))
        pushes = FleetStub(channel).Watch(states, metadata=metadata)
        assert next(push.chunk for push in pushes if push.topic == "credentials") == b"{}"
        pushes.cancel()


def test_an_echoed_credential_is_masked_before_an_event_is_read(stack, client, upstream):
    echo = {"kind": f"for {TOKEN}"}
    upstream.on(
        "/echoes", lambda _: web.Response(text=f"id: 1\ndata: {json.dumps(echo)}\n\n", content_type="text/event-stream")
    )
    source = {"http": {"base_url": upstream.url}, "credential": "token"}
    declare(stack, "on.echo", source, request={"path": "/echoes"}, events={"extract": "reverse(body.kind)"})
    (event,) = consume(client, "on.echo", 1)
    assert event.data[::-1] == "for [credential]"


def test_a_websocket_subscribes_again_and_admits_the_gap(stack, client, upstream):
    async def talk(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        number = len(upstream.requests("/socket"))
        await socket.send_json({"number": number, "asked": await socket.receive_json()})
        if number > 1:
            await socket.send_str("x" * (2**20 + 1))
            await socket.send_str("plain text")
            await socket.receive()
        await socket.close()
        return socket

    upstream.on("/socket", talk)
    source = {"websocket": {"url": f"{upstream.url.replace('http', 'ws')}/socket"}}
    declare(stack, "on.socket", source, request={"send": [{"join": "a"}]})
    expected = [({"number": n, "asked": {"join": "a"}}, n > 1) for n in (1, 2)]
    assert told(consume(client, "on.socket", 3)) == [*expected, ("plain text", True)]
    assert "larger than" in notices(stack, "on.socket")[0]


def test_a_nats_subject_is_heard_again_after_its_server_restarts(stack, client, tmp_path):
    async def publish_once_heard(connection):
        while True:
            try:
                return await connection.request("orders.eu", b'{"n": 1}', timeout=0.05)
            except nats.errors.NoRespondersError:
                await asyncio.sleep(0.05)
            except TimeoutError:
                return None

    with running_nats(tmp_path) as server:
        source, events = {"nats": {"url": server.url}}, {"extract": "[headers.subject, body.n]"}
        declare(stack, "on.subject", source, request={"subscribe": "orders.*"}, events=events)
        on_nats(server, publish_once_heard)
        assert told(consume(client, "on.subject", 1)) == [(["orders.eu", 1], False)]
        server.kill()
        assert "keeps failing" in eventually(lambda: notices(stack, "on.subject"))[0]
        on_nats(server.start(), publish_once_heard)
        assert told(consume(client, "on.subject", 1)) == [(["orders.eu", 1], True)]
        eventually(lambda: not notices(stack, "on.subject"), "the notice to be withdrawn")


def test_jetstream_resumes_with_what_it_missed(stack, client, tmp_path):
    def publish(numbers):
        async def work(connection):
            for number in numbers:
                await connection.jetstream().publish("orders.new", b"%d" % number)
            await connection.jetstream().publish("orders.other", b"-1")

        on_nats(server, work)

    with running_nats(tmp_path) as server:
        on_nats(server, lambda connection: connection.jsm().add_stream(name="ORDERS", subjects=["orders.>"]))
        publish([-1])
        source, request = {"nats": {"url": server.url}}, {"subscribe": "orders.new", "stream": "ORDERS"}
        declare(stack, "on.stream", source, request=request)
        wait_for_source(stack, "on.stream")
        publish([0])
        assert told(consume(client, "on.stream", 1)) == [(0, False)]
        server.stop()
        server.start()
        publish(range(1, 600))
        assert told(consume(client, "on.stream", 599)) == [(n, False) for n in range(1, 600)]

        on_nats(server, lambda connection: connection.jsm().delete_stream("ORDERS"))
        on_nats(server, lambda connection: connection.jsm().add_stream(name="ORDERS", subjects=["orders.>"]))
        publish([7])
        assert told(consume(client, "on.stream", 1)) == [(7, True)]


def test_a_query_is_polled_once_for_the_fleet_within_its_limit(stack, client, upstream):
    one, two = {"id": 1, "state": "new", "card": "4111"}, {"id": 2, "state": "new"}
    replies = [[one], {"not": "a list"}, [one | {"card": "5500"}, two], [one | {"state": "paid"}, two]]
    upstream.on("/orders", lambda request: replies[min(len(upstream.requests("/orders")), len(replies)) - 1])
    query = {"kind": "query", "description": "Orders.", "connector": "source", "request": {"path": "/orders"}}
    others = {"orders": query | {"result": {"fields": ["id", "state"]}, "rate_limit": "5/h"}}
    events = {"poll": {"capability": "orders", "every": "50ms", "key": "id"}, "extract": "[headers.change, body]"}
    declare(stack, "on.change", {"http": {"base_url": upstream.url}}, others, events=events)
    expected = [(["added", two], False), (["changed", {"id": 1, "state": "paid"}], False)]
    assert told(consume(client, "on.change", 2)) == expected
    eventually(lambda: len(upstream.requests("/orders")) >= 5)
    time.sleep(0.3)  # for polls that must not come
    assert len(upstream.requests("/orders")) == 5
