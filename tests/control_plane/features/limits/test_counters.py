"""The Lua scripts, on real Redis."""

import asyncio
import itertools
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach.core.limits.rules import Limit
from control_plane.features.limits.counters import Counters, Refused, Want, period_end
from control_plane.state.connecting import connect

names = map(str, itertools.count())


@pytest.fixture
def counters(redis):
    return Counters(redis)


def want(kind, size, amount=1, demand=0, window=3600):
    limit = Limit(kind, next(names), "", size, window=window, period="month" if kind == "total" else "")
    return Want(limit, limit.stem, amount, demand)


async def test_a_lease_ahead_is_a_small_share_of_what_is_left(counters):
    wants = [want("rate", 1000, demand=900), want("total", 10**15, amount=7, demand=10**15)]
    assert await counters.lease("a", wants, 1, 1000) == [50, 10**13 // 7 * 7]


async def test_a_request_that_is_repeated_takes_nothing_more(counters):
    budget = want("total", 100, amount=10)
    assert [await counters.lease("a", [budget], 1, 1000) for _ in range(2)] == [[10], []]
    assert await counters.totals(budget.key) == (0, 10)


async def test_a_permit_counts_until_a_window_after_its_lease_expires(counters):
    rate = want("rate", 1, window=60)
    await counters.lease("a", [rate], 1, 1000)
    refused = await counters.lease("b", [rate], 1, 1000)
    assert refused.key == rate.key
    assert 50_000 < refused.wait_ms <= 61_001


async def test_permits_come_back_once_their_window_has_passed(counters):
    rate = want("rate", 2, window=1)
    assert await counters.lease("a", [rate], 5, 10) == [2]
    while isinstance(granted := await counters.lease("b", [rate], 5, 10), Refused):
        await asyncio.sleep(granted.wait_ms / 1000)
    assert granted == [2]


@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 50), st.floats(0, 1), st.integers(0, 2)), max_size=30))
def test_no_order_of_leases_crashes_and_repeated_settlements_exceeds_a_limit(redis_url, steps):
    async def run():
        async with await connect(redis_url) as redis:
            counters, rate, budget = Counters(redis), want("rate", 60), want("total", 500, amount=10)
            calls_made = calls_lost = 0
            for index, (waiting, demand, share_used, settlements) in enumerate(steps):
                granted = await counters.lease(str(index), [rate._replace(demand=demand), budget], waiting, 1000)
                if isinstance(granted, Refused):
                    continue
                used = round(min(granted[0], granted[1] // 10) * share_used)
                calls_made += used
                calls_lost += 0 if settlements else granted[1] // 10 - used
                for _ in range(settlements):
                    await counters.settle([(rate.key, str(index), used), (budget.key, str(index), used * 10)])
            assert calls_made <= 50
            assert sum(await counters.totals(budget.key)) == (calls_made + calls_lost) * 10

    asyncio.run(run())


@pytest.mark.parametrize(
    ("period", "end"),
    [("hour", "2026-12-31T23"), ("day", "2027-01-01"), ("week", "2027-01-04"), ("month", "2027-01-01")],
)
def test_periods_follow_the_calendar(period, end):
    now = datetime(2026, 12, 31, 22, 59, 59, 900_000, UTC).timestamp()
    assert period_end(period, now) == datetime.fromisoformat(end).replace(tzinfo=UTC).timestamp()
