"""The ledger and admission, on a real Redis."""

import asyncio
import os

import pytest

from agent_reach.core.actions.outcomes import StoredOutcome, decode, encode, without_data
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1.results_pb2 import KeptResult, LoadResultRequest
from control_plane.features.memory.ledger import memory_of
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account, Demand, account_of_queue
from control_plane.features.queues.messages import Member, Message, Retention
from control_plane.features.queues.queues import Queues
from control_plane.features.results.service import ResultsService, ResultStore
from control_plane.state.bus import Bus
from control_plane.state.redis import NoRoomError
from control_plane.state.seal import Seal

MB = 2**20
SIZE = 16 * MB
SEAL = Seal(b"a key")
TWO_AGENTS = Demand(2)
RECORDS = Account("records", "a")


@pytest.fixture
async def memory(redis):
    memory = Memory(redis, SIZE)
    await memory.update(TWO_AGENTS)
    return memory


async def keep(memory, redis, agent, name, size=100_000, **options):
    async with memory.reserving(agent, size, key := f"reach:{{test}}:{agent}:{name}"):
        await redis.set(key, bytes(size), **options)


async def until_refused(write):
    for number in range(SIZE // 100_000):
        try:
            await write(number)
        except NoRoomError as error:
            return str(error)
    raise AssertionError("Nothing was refused")


async def test_an_agent_at_its_share_finishes_its_work_within_an_overdraft_and_others_go_on(memory, redis):
    async def begin(number):
        await keep(memory, redis, "a", number)
        await memory.update(TWO_AGENTS)

    async def go_on(_):
        async with memory.reserving("a", 100_000, key := "reach:{test}:a:0"):
            await redis.rpush(f"{key}:steps", bytes(100_000))
        memory.charge(RECORDS, f"{key}:steps")
        await memory.update(TWO_AGENTS)

    assert "its share" in await until_refused(begin)
    await until_refused(go_on)

    assert 0 < await redis.llen("reach:{test}:a:0:steps") < 10
    await keep(memory, redis, "b", 0)


async def test_a_burst_is_refused_before_the_ledger_has_heard_of_it(memory, redis):
    await until_refused(lambda number: keep(memory, redis, "a", number))
    assert memory.burst.is_set()


async def test_another_replica_sees_a_charge_and_its_end(memory, redis):
    other = Memory(redis, SIZE)
    await keep(memory, redis, "a", "lasting")
    await keep(memory, redis, "a", "brief", 2 * MB, px=300)
    memory.estimate("a", "a member", MB, 0.3)
    await memory.flush()

    while not 100_000 < other.shares.held.get(RECORDS, 0) < 200_000:
        await asyncio.sleep(0.05)
        await other.update(TWO_AGENTS)

    await redis.delete("reach:{test}:a:lasting")
    other.charge(RECORDS, "reach:{test}:a:lasting")
    await other.update(TWO_AGENTS)
    assert await redis.keys() == []


async def test_audit_records_that_wait_in_redis_count_until_they_are_stored(memory):
    memory.add_backlog("a", SIZE)
    await memory.update(TWO_AGENTS)
    with pytest.raises(NoRoomError):
        memory.admit("a", 1)

    await memory.ledger.clear_backlog()
    await memory.update(TWO_AGENTS)
    memory.admit("a", 1)


async def test_kept_results_give_way_to_newer_ones_and_to_another_agents_records(memory, redis):
    service = ResultsService(ResultStore(redis), ResultStore(redis), SEAL, memory)
    memory.evictors["results"], caller = service.evict, Identity(Role.AGENT, "a", "", 0, 0)

    async def kept():
        return [key for key in range(60) if (await service.load(LoadResultRequest(key=str(key)), caller)).content]

    for key in range(60):
        await service.keep(KeptResult(key=str(key), content=bytes(100_000)), caller)
    await memory.update(TWO_AGENTS)
    before = await kept()
    await until_refused(lambda number: keep(memory, redis, "b", number))
    await memory.update(TWO_AGENTS)
    after = await kept()

    assert 60 > len(before) > len(after) > 0
    assert after == list(range(60 - len(after), 60))


async def test_a_queue_keeps_to_its_share_makes_way_for_others_and_tells_its_readers(memory, redis):
    async def seal():
        return SEAL

    queues, member = Queues(redis, 0, Bus(redis), seal, memory), Member("group", "reader", {})
    names = ("first", "second", "third", "fourth")
    demand = Demand(2, {account_of_queue(name): 128 * MB for name in names})
    await queues.settle("first", member)
    lengths = []
    for name in names:
        for _ in range(80):
            await queues.append(name, [Message(os.urandom(100_000))], Retention(1000, 128 * MB, 60))
            await memory.update(demand)
        lengths.append(await redis.xlen("reach:{queue:first}:stream"))
    await queues.settle("first", member)

    assert 40 > lengths[0] > lengths[-1] > 10
    assert (await queues.take("first", member, 0, 1))[0].gap
    with pytest.raises(NoRoomError):
        await queues.append("first", [Message(bytes(4 * MB))], Retention(1000, 128 * MB, 60))


async def test_the_size_of_redis_is_the_least_that_is_stated_or_else_half_of_its_machine(redis):
    assert (await memory_of(redis))[0] == (await redis.info("memory"))["total_system_memory"] // 2
    await redis.config_set("maxmemory", 64 * MB)
    try:
        assert [(await memory_of(redis, size))[0] for size in (0, 32 * MB, 128 * MB)] == [64 * MB, 32 * MB, 64 * MB]
    finally:
        await redis.config_set("maxmemory", 0)


def test_a_failure_that_took_effect_is_still_a_failure_without_its_data():
    stored = StoredOutcome("terms", bytes(MB), "Two parts failed.", code="PARTIAL", suggestion="Send those again.")
    short = decode(without_data(encode(stored)))
    assert (short.access_label, short.data, short.code, short.suggestion) == (
        "terms",
        None,
        "PARTIAL",
        "Send those again.",
    )
