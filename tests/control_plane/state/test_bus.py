"""Signals between replicas."""

import asyncio

import pytest
from redis.exceptions import ReadOnlyError

from agent_reach.common.background import Background
from control_plane.state import bus as module
from control_plane.state.bus import SIGNALS, Bus


@pytest.fixture
async def background():
    yield (background := Background())
    await background.close()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_follower_that_is_busy_holds_up_no_watcher(redis, background):
    bus, other, entered = Bus(redis), Bus(redis), asyncio.Event()

    async def load_for_ever():
        entered.set()
        await asyncio.Future()

    await bus.start(background)
    bus.follow("catalog", load_for_ever)
    await other.signal("catalog")
    await asyncio.wait_for(entered.wait(), 30)
    with bus.watching("queue") as woken, bus.watching("another queue") as undisturbed:
        await other.signal("queue")
        await asyncio.wait_for(woken.wait(), 30)
        assert not undisturbed.is_set()


async def test_a_released_replicas_signal_runs_followers_ahead_of_the_poll(redis, background, monkeypatch):
    monkeypatch.setattr(module, "POLL_INTERVAL", 3600)
    bus, refreshed = Bus(redis), asyncio.Event()

    async def refresh():
        refreshed.set()

    await bus.start(background)
    bus.follow("catalog", refresh)
    await redis.xadd(SIGNALS, {"topic": "catalog"})
    await asyncio.wait_for(refreshed.wait(), 4)  # sooner than a failed read, which would bring a poll


async def test_signals_are_heard_from_a_redis_whose_clock_is_behind_the_last_ones(redis, background, monkeypatch):
    monkeypatch.setattr(module, "POLL_INTERVAL", 0.05)
    await redis.xadd(SIGNALS, {"topic": "earlier"}, id=f"{2**50}-0")
    await (bus := Bus(redis)).start(background)
    await redis.flushall()
    with bus.watching("queue") as woken:
        async with asyncio.timeout(30):
            while not woken.is_set():
                await Bus(redis).signal("queue")
                await asyncio.sleep(0.02)


async def test_a_replica_is_current_only_while_it_can_read_all_that_it_follows(redis, background, monkeypatch):
    monkeypatch.setattr(module, "POLL_INTERVAL", 0.05)
    bus, faults = Bus(redis), []

    async def refresh():
        if faults:
            raise faults[0]

    bus.follow("pauses", refresh)
    await bus.start(background)
    assert bus.current
    faults.append(ReadOnlyError())
    await until(lambda: not bus.current)
    faults.clear()
    await until(lambda: bus.current)
