"""lease.lua and settle.lua against a model, and what sidecars that use them can send in a window."""

import itertools
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.core.limits.rules import Limit
from control_plane.features.limits.counters import Counters, Refused, Want
from tests.properties.clocked import on_empty_redis
from tests.properties.effort import trying

WINDOW_MS, LIFE_MS, COST = 6000, 100, 7


@dataclass
class Lease:
    id: str
    permits: int
    micros: int
    expires: int
    calls: int = 0
    settled: bool = False

    def permits_counted(self, now):
        return 0 if now > self.expires + WINDOW_MS else self.calls if self.settled else self.permits

    @property
    def micros_counted(self):
        return self.calls * COST if self.settled else self.micros


which = st.integers(1, 4)  # of the latest leases
steps = st.one_of(
    st.tuples(st.just("lease"), st.integers(1, 30), st.integers(0, 100)),
    st.tuples(st.sampled_from(["spend", "settle"]), which, st.integers(0, 30)),
    st.tuples(st.just("wait"), st.sampled_from([1, LIFE_MS - 1, LIFE_MS, WINDOW_MS - LIFE_MS, WINDOW_MS]), st.just(0)),
)


@trying(100)
@given(
    st.sampled_from([1, 5, 60]), st.sampled_from([20, 500, 10**4, 10**15]), st.lists(steps, min_size=15, max_size=40)
)
def test_leases_follow_the_model_and_no_window_or_budget_is_exceeded(redis_server, size, budget, steps):
    rate = Want(Limit("rate", "rate", "", size, window=WINDOW_MS / 1000), "rate", 1)
    money = Want(Limit("total", "money", "", budget, period="month"), "money", COST)

    async def scenario(redis):
        counters, leases, sent = Counters(redis), [], []

        async def lease(waiting, demand):
            now, lease_id = redis.now_ms, str(len(leases))
            permits = size - sum(lease.permits_counted(now) for lease in leases)
            micros = budget - sum(lease.micros_counted for lease in leases)
            wants = [rate._replace(demand=demand), money._replace(demand=demand * COST)]
            granted = await counters.lease(lease_id, wants, waiting, LIFE_MS)
            if not (calls := min(waiting, permits, micros // COST)):
                assert isinstance(granted, Refused)
                assert granted.key == ("money" if micros < COST else "rate")
                return
            ahead = min(demand, permits // 20), min(demand, micros // 100 // COST)
            assert granted == [max(calls, ahead[0]), max(calls, ahead[1]) * COST]
            assert await counters.lease(lease_id, wants, waiting, LIFE_MS) == []
            leases.append(Lease(lease_id, *granted, now + LIFE_MS))

        for step, number, amount in steps:
            held = leases[-min(number, len(leases))] if leases else None
            if step == "lease":
                await lease(number, amount)
            elif step == "wait":
                await redis.advance(number)
            elif held and step == "settle":
                await counters.settle([("rate", held.id, held.calls), ("money", held.id, held.calls * COST)])
                held.settled = True
            elif held and not held.settled and redis.now_ms <= held.expires:
                calls = min(amount, min(held.permits, held.micros // COST) - held.calls)
                held.calls += calls
                sent += [redis.now_ms] * calls

        assert all(later - first > WINDOW_MS for first, later in zip(sent, sent[size:], strict=False))
        assert len(sent) * COST <= budget
        spent = sum(lease.micros_counted for lease in leases if lease.settled)
        assert await counters.totals("money") == (spent, sum(lease.micros for lease in leases if not lease.settled))

    on_empty_redis(redis_server, scenario)


@trying(60)
@given(st.sampled_from([1, 5, 60]), st.lists(st.tuples(st.sampled_from("abc"), steps), min_size=15, max_size=40))
def test_agents_that_contend_never_hold_more_than_the_limit_together(redis_server, size, steps):
    rate = Want(Limit("rate", "rate", "", size, window=WINDOW_MS / 1000), "rate", 1)

    async def scenario(redis):
        counters, leases = Counters(redis), []
        for index, (agent, (step, number, amount)) in enumerate(steps):
            if step == "lease":
                granted = await counters.lease(f"{agent}/{index}", [rate._replace(demand=amount)], number, LIFE_MS)
                if not isinstance(granted, Refused):
                    leases.append(Lease(f"{agent}/{index}", granted[0], 0, redis.now_ms + LIFE_MS))
            elif step == "wait":
                await redis.advance(number)
            elif leases and not (held := leases[-min(number, len(leases))]).settled:
                held.calls, held.settled = min(amount, held.permits), True
                await counters.settle([("rate", held.id, held.calls)])
            assert sum(lease.permits_counted(redis.now_ms) for lease in leases) <= size

    on_empty_redis(redis_server, scenario)


def served_by_window(redis_server, *windows):
    """Each window gives the calls that agents make in each of its ten ticks, in order. The limit is 100."""
    rate, ids, served = Want(Limit("rate", "rate", "", 100, window=60), "rate", 1), itertools.count(), []

    async def scenario(redis):
        for window in windows:
            served.append(Counter())
            for _ in range(10):
                for agent, calls in window.items():
                    granted = await Counters(redis).lease(f"{agent}/{next(ids)}", [rate], calls, LIFE_MS)
                    served[-1][agent] += 0 if isinstance(granted, Refused) else granted[0]
                await redis.advance(6020)

    on_empty_redis(redis_server, scenario)
    return served


@pytest.mark.parametrize(("calls", "share", "total"), [(1, 10, 90), (3, 30, 85), (500, 50, 100)])
def test_an_agent_gets_its_share_of_a_rate_that_another_hammers(redis_server, calls, share, total):
    for served in served_by_window(redis_server, *[{"busy": 500, "other": calls}] * 4)[1:]:
        assert served["other"] == share
        assert total <= served.total() <= 100


def test_the_share_of_an_agent_that_has_gone_goes_back_to_the_others(redis_server):
    both, alone = {"busy": 500, "other": 500}, {"busy": 500}
    assert served_by_window(redis_server, both, both, alone, alone)[-1] == {"busy": 100}
