"""The queue on a real Redis, and on the stand-in that `reach dev` uses when there is none."""

import asyncio
import secrets

import pytest
from fakeredis import FakeAsyncRedis

from agent_reach.common.background import Background
from control_plane.features.memory.memory import Memory
from control_plane.features.queues import queues as module
from control_plane.features.queues.messages import Fault, Member, Message, Retention
from control_plane.features.queues.queues import Queues
from control_plane.state.bus import Bus
from control_plane.state.connecting import connect
from control_plane.state.seal import Seal

KEEP = Retention(max_count=10_000, max_bytes=2**20, seconds=3600)


@pytest.fixture(params=["redis", "fakeredis"])
async def redis(request, redis_url):
    client = await connect(redis_url) if request.param == "redis" else FakeAsyncRedis()
    await client.flushall()
    yield client
    await client.aclose()


async def seal():
    return Seal(b"a key")


@pytest.fixture
async def queues(redis):
    background = Background()
    await (bus := Bus(redis)).start(background)
    yield Queues(redis, 0, bus, seal, Memory(redis))
    await background.close()


class Reader:
    def __init__(self, queues, group="g", **terms):
        self.queues, self.turn = queues, 0
        self.member = Member(group, secrets.token_hex(4), {"group": group}, **terms)

    async def settle(self, done=(), faults=(), leave=False):
        await self.queues.settle("q", self.member, [each.cursor for each in done], faults, leave)
        return self

    async def take(self, count=100, wait=0):
        taken = await self.queues.take("q", self.member, self.turn, count, wait)
        self.turn += bool(taken)
        return taken


async def put(queues, *numbers, keep=KEEP, **options):
    return await queues.append("q", [Message(b"%d" % n, str(n), [f"parity={n % 2}"]) for n in numbers], keep, **options)


def numbers(deliveries):
    return [int(each.data) for each in deliveries]


async def test_an_id_is_stored_once_and_a_message_without_one_always(queues):
    assert [await put(queues, 1, 2, 1), await put(queues, 2, 3)] == [2, 1]
    await queues.append("q", [Message(b"4"), Message(b"4")], KEEP, position=b"here")
    assert numbers(await (await Reader(queues).settle()).take()) == [1, 2, 3, 4, 4]
    assert await queues.position("q") == b"here"


async def test_a_group_resumes_with_what_it_did_not_acknowledge(queues):
    await put(queues, 1, 2, 3, 4)
    first = await Reader(queues).settle()
    taken = await first.take(3)
    await first.settle(taken[:1], leave=True)
    assert await first.take() == []
    again = await (await Reader(queues).settle()).take()
    assert [(int(each.data), each.failures, each.gap) for each in again] == [(n, 0, False) for n in (2, 3, 4)]
    assert numbers(await (await Reader(queues, "other").settle()).take()) == [1, 2, 3, 4]


async def test_a_lost_reply_is_given_again(queues):
    await put(queues, 1, 2, 3)
    reader = await Reader(queues).settle()
    lost = await queues.take("q", reader.member, 0, 2)
    assert await reader.take(2) == lost
    assert numbers(await reader.take()) == [3]
    await put(queues, 4)
    assert await queues.take("q", reader.member, 0, 2) == []


async def test_a_successor_waits_for_what_a_dead_member_held(queues, monkeypatch):
    await put(queues, 1, 2, 3)
    await (await Reader(queues).settle()).take(2)
    monkeypatch.setattr(module, "LEASE", 3600)
    successor = await Reader(queues).settle()
    assert await successor.take() == []
    monkeypatch.setattr(module, "LEASE", -1)
    assert [(int(each.data), each.failures) for each in await successor.take()] == [(1, 1), (2, 0), (3, 0)]


async def test_live_members_share_a_backlog(queues):
    first, second = await Reader(queues).settle(), await Reader(queues).settle()
    await put(queues, 1, 2, 3, 4)
    assert numbers(await first.take()) == [1, 2]
    while not (taken := await second.take(wait=0.1)):
        await first.settle()
    assert numbers(taken) == [3]


@pytest.mark.parametrize("redis", ["redis"], indirect=True)
async def test_labels_choose_messages_however_far_apart(queues):
    await put(queues, *range(0, 4400, 2), 7)
    assert numbers(await (await Reader(queues, "odd", wanted=[["parity=1"]]).settle()).take(1)) == [7]
    assert await (await Reader(queues, "none", wanted=[["parity=1"], []]).settle()).take() == []


@pytest.mark.parametrize("keep", [KEEP._replace(max_count=2), KEEP._replace(max_bytes=2 * 65)])
async def test_what_retention_dropped_is_a_gap_until_it_is_acknowledged(queues, keep):
    reader = await Reader(queues).settle()
    await put(queues, 1, 2, 3, 4, keep=keep)
    assert [(int(each.data), each.gap) for each in await reader.take()] == [(3, True), (4, False)]
    await reader.settle(leave=True)
    assert [each.gap for each in await (await Reader(queues).settle()).take()] == [True, False]
    assert [each.gap for each in await (await Reader(queues, "new").settle()).take()] == [False, False]


async def test_a_held_message_that_is_dropped_is_a_gap(queues):
    await put(queues, 1)
    reader = await Reader(queues).settle()
    await reader.take()
    await put(queues, 2, keep=KEEP._replace(max_count=1))
    await reader.settle(leave=True)
    assert [(int(each.data), each.gap) for each in await (await Reader(queues).settle()).take()] == [(2, True)]


async def test_a_gap_at_the_writer_or_a_lost_group_is_told(queues):
    await put(queues, 1)
    reader = await Reader(queues, start="now").settle()
    await put(queues, gap=True)
    await put(queues, 2)
    assert [(int(each.data), each.gap) for each in await reader.take()] == [(2, True)]
    assert (await (await Reader(queues, "lost", start="resume").settle()).take())[0].gap


async def test_five_failures_make_a_dead_letter_that_outlives_retention(queues):
    await put(queues, 1, 2)
    reader = await Reader(queues).settle()
    for failures in range(5):
        [taken] = await reader.take(1)
        assert (taken.data, taken.failures) == (b"1", failures)
        await reader.settle(faults=[Fault(taken.cursor, "it\nbroke")])
    await reader.settle(await reader.take())
    [letter] = [letter async for letter in queues.dead_letters("q")]
    assert (letter.data, letter.reason, letter.about) == (b"1", "it broke", {"group": "g"})
    await put(queues, 3, keep=KEEP._replace(max_count=1))
    assert [await queues.decide("q", letter.key, retry=True) for _ in range(2)] == [True, False]
    assert [(int(each.data), each.failures) for each in await reader.take()] == [(1, 0), (3, 0)]


async def test_with_no_room_for_a_dead_letter_the_group_waits(queues, monkeypatch):
    monkeypatch.setattr(module, "MAX_DEAD_LETTERS", 1)
    await put(queues, 1, 2, 3)
    reader = await Reader(queues).settle()
    await reader.settle(faults=[Fault(each.cursor, "bad", final=True) for each in await reader.take(2)])
    assert await reader.take() == []
    await queues.decide("q", (await queues.dead_letter_keys("q"))[0], retry=False)
    assert numbers(await reader.take()) == [3]
    assert [letter.data async for letter in queues.dead_letters("q")] == [b"2"]


async def test_a_waiting_reader_is_woken_from_another_replica(queues, redis):
    waiting = asyncio.create_task((await Reader(queues).settle()).take(wait=3600))
    other = Queues(redis, 0, Bus(redis), seal, Memory(redis))
    while not (await asyncio.wait([waiting], timeout=0.05))[0]:
        await other.append("q", [Message(b"1")], KEEP)
    assert numbers(waiting.result())[0] == 1


async def test_a_message_whose_key_is_lost_becomes_a_dead_letter_and_holds_up_no_other(queues, redis):
    async def lost():
        return Seal(b"another key")

    await put(Queues(redis, 0, Bus(redis), lost, Memory(redis)), 1)
    await put(queues, 2)
    assert [each.data for each in await (await Reader(queues).settle()).take()] == [b"2"]
    assert ["key that was lost" in letter.reason async for letter in queues.dead_letters("q")] == [True]
