"""The NATS connector against nats-server."""

import asyncio
from decimal import Decimal

import nats
import pytest

from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.common.problems import CatalogError
from agent_reach.connectors.base import Credential
from tests.support.balancer import Balancer
from tests.support.budgets import needs_memory
from tests.support.connectors import Driven
from tests.support.servers import running_nats

USERS = 'authorization {users: [{user: ann, password: secret, permissions: {publish: {deny: "admin.>"}}}]}'
LOGIN = Credential("basic", "secret", "ann")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running_nats(tmp_path_factory.mktemp("nats"), USERS) as server:
        yield server.url


@pytest.fixture
async def peer(url):
    async with await nats.connect(url, user="ann", password="secret") as client:
        yield client


@pytest.fixture
async def bus(url):
    async with Driven({"nats": {"url": url}}, LOGIN) as driven:
        yield driven


async def listen(peer, subject, callback=None):
    subscription = await peer.subscribe(subject, cb=callback)
    await peer.flush()
    await peer.flush()  # the client's first PING can overtake its SUB
    return subscription


async def test_concurrent_requests_each_get_their_own_reply(bus, peer):
    async def echo(message):
        await peer.publish(message.reply, message.data)

    await listen(peer, "echo.*", echo)
    values = [[n, Decimal("1234567890123456.70"), "'\" ../ --flag $(id)\r\nPUB x 0"] for n in range(50)]
    request = {"request": "echo.{to}", "json": "{value}"}
    assert await asyncio.gather(*(bus.call(request, {"to": "--a/b", "value": value}) for value in values)) == values
    assert await bus.call({"request": "echo.x", "text": "ping {n}"}, {"n": 1}) == "ping 1"


async def test_a_published_message_arrives_with_its_headers(bus, peer):
    orders = await listen(peer, "orders.>")
    request = {"publish": "orders.{id}", "json": {"id": "{id}"}, "headers": {"User": "{context.user}"}}
    await bus.call(request, {"id": 9007199254740993}, kind="action", context={"user": "ann"})
    message = await orders.next_msg(60)
    assert (message.subject, message.data) == ("orders.9007199254740993", b'{"id":9007199254740993}')
    assert message.headers == {"User": "ann"}


async def test_a_stream_stores_one_message_for_one_key(bus, peer):
    await peer.jetstream().add_stream(name="JOBS", subjects=["jobs.*"])
    request = {"publish": "jobs.new", "text": "go", "jetstream": True}
    assert await bus.call(request, kind="action", key="k1") == {"stream": "JOBS", "seq": 1}
    assert (await bus.call(request, kind="action", key="k1"))["duplicate"]


@pytest.mark.parametrize("value", ["a.b", "*", ">", "a b", "x\r\nPUB y 0", "", "$JS", "x" * 5000])
async def test_a_value_is_one_word_of_a_subject(bus, value):
    assert (await bus.failure({"request": "{to}.get"}, {"to": value})).code == Code.INVALID_PARAMS


@pytest.mark.parametrize(
    "request_",
    [
        {"request": "nobody.listens"},
        {"publish": "no.stream", "jetstream": True},
        {"request": "admin.Reset"},
        {"publish": "admin.Reset"},
        {"publish": "big", "text": "x" * 1_048_570, "headers": {"A": "b"}},
    ],
)
async def test_a_message_that_reached_nobody_is_a_failure_with_no_effect(bus, request_):
    assert (await bus.failure(request_, kind="action")).effect is Effect.NONE
    await bus.call({"publish": "fine"}, kind="action")


async def test_a_service_error_is_a_failure(bus, peer):
    async def refuse(message):
        await peer.publish(
            message.reply, headers={"Nats-Service-Error": "No such order", "Nats-Service-Error-Code": "404"}
        )

    await listen(peer, "orders.get", refuse)
    assert "No such order" in (await bus.failure({"request": "orders.get"})).message


async def test_an_echoed_password_is_masked_in_a_reply_and_its_headers(bus, peer):
    async def echo(message):
        await peer.publish(message.reply, b'{"login":"ann:secret"}', headers={"Password": "secret"})

    await listen(peer, "whoami", echo)
    both = {"extract": "[body.login, headers.password]"}
    assert await bus.call({"request": "whoami"}, response=both) == ["ann:[credential]", "[credential]"]


async def test_a_request_with_no_reply_is_unknown(bus, peer):
    await listen(peer, "silent")
    await bus.call({"publish": "fine"}, kind="action")
    assert (await bus.failure({"request": "silent"}, timeout=0.2)).effect is Effect.UNKNOWN


async def test_a_refused_credential_is_reported_as_one(bus):
    bus.credential = Credential("basic", "wrong", "ann")
    failure = await bus.failure({"request": "echo.x"})
    assert (failure.cause, failure.effect) == (Cause.CREDENTIAL, Effect.NONE)


async def test_a_lost_server_ends_a_waiting_call_and_is_reached_again(tmp_path):
    with running_nats(tmp_path) as server:
        async with Driven({"nats": {"url": server.url}}) as bus:
            silent = await listen(await nats.connect(server.url, allow_reconnect=False), "silent")
            waiting = asyncio.create_task(bus.failure({"request": "silent"}, timeout=600))
            await silent.next_msg(60)
            server.kill()
            assert (await waiting).effect is Effect.UNKNOWN
            assert (await bus.failure({"publish": "x"}, kind="action")).effect is Effect.NONE
            server.start()
            await bus.call({"publish": "x"}, kind="action")


async def test_an_action_succeeds_after_a_balancer_has_dropped_the_idle_connection(url):
    async with Balancer(url) as balancer, Driven({"nats": {"url": balancer.url}}, LOGIN) as bus:
        await bus.call({"publish": "fine"}, kind="action")
        await balancer.idle()
        balancer.forget()
        assert await bus.call({"publish": "fine"}, kind="action") == {"published": True}


@pytest.mark.parametrize("request_", [{}, {"publish": "a"}, {"request": "a.*"}, {"request": "a", "jetstream": True}])
async def test_a_mistaken_request_is_refused(bus, request_):
    with pytest.raises(CatalogError):
        bus.prepare(request_, kind="query")


async def test_a_large_reply_is_decoded_only_when_there_is_memory(bus, peer):
    async def answer(message):
        await message.respond(b"[%b1]" % (b"1," * 5000))

    await listen(peer, "large", answer)
    assert len(await needs_memory(lambda: bus.call({"request": "large"}))) == 5001
