"""Each kind of limit, through real processes."""

import asyncio
from collections import Counter

import pytest

from agent_reach import AsyncClient, Status
from tests.chaos.relay import Relay
from tests.support.processes import eventually

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
  shared: {http: {base_url: "%(url)s"}, rate_limit: 10/hour}
capabilities:
  plain: &plain
    kind: query
    connector: api
    description: Read.
    input: {type: object, properties: {name: {type: string, default: x}}}
    request: {path: "/limits/{name}"}
  twice: {<<: *plain, rate_limit: 2/hour}
  each: {<<: *plain, rate_limit: 1/hour per context.user}
  shared.narrow: {<<: *plain, connector: shared}
  shared.wide: {<<: *plain, connector: shared}
  cheap: {<<: *plain, cost: 0.01}
  dear: {<<: *plain, cost: 0.50}
  single: {<<: *plain, max_concurrent: 1}
agents:
  crowd: {allow: [{capability: cheap}], run_budget: 1.00}
  support:
    allow: [{capability: "*"}, {capability: shared.narrow, rate_limit: 3/hour}]
    budget: 0.10/month
    run_budget: 0.03
    max_cost: 0.25
"""


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    stack.apply(CATALOG % {"url": upstream.url})
    return stack.start_sidecar("support")


@pytest.fixture
async def client(sidecar):
    async with AsyncClient(sidecar.address) as client:
        yield client


async def codes(client, capability, count):
    outcomes = await asyncio.gather(*(client.call(capability) for _ in range(count)))
    return Counter(outcome.error.code if outcome.error else "OK" for outcome in outcomes)


async def test_a_refusal_says_which_limit_and_when_and_a_call_that_never_left_uses_nothing(client):
    for _ in range(3):
        assert (await client.call("twice", {"name": ".."})).error.code == "INVALID_PARAMS"
    assert await codes(client, "twice", 5) == {"OK": 2, "RATE_LIMITED": 3}
    outcome = await client.call("twice")
    assert outcome.status is Status.DENIED
    assert "2/hour on twice" in outcome.error.message
    assert 3400 < outcome.error.retry_after < 3602


async def test_a_call_refused_by_one_limit_takes_nothing_from_another(client):
    assert await codes(client, "shared.narrow", 20) == {"OK": 3, "RATE_LIMITED": 17}
    assert await codes(client, "shared.wide", 20) == {"OK": 7, "RATE_LIMITED": 13}


async def test_a_limit_can_be_kept_for_each_end_user(client):
    outcomes = [await client.call("each", context={"user": user}) for user in "aab"]
    assert [outcome.ok for outcome in outcomes] == [True, False, True]
    assert (await client.call("each")).error.code == "NOT_ALLOWED"


async def test_budgets_hold_for_a_call_a_run_and_a_period(client, stack):
    assert "most for one call is 0.25" in (await client.call("dear")).error.message
    assert await codes(client.run("first"), "cheap", 5) == {"OK": 3, "BUDGET_EXCEEDED": 2}
    assert await codes(client, "cheap", 30) == {"OK": 7, "BUDGET_EXCEEDED": 23}
    refusal = (await client.run("second").call("cheap")).error
    assert "0.10/month" in refusal.message
    assert refusal.retry_after > 0
    assert (await client.call("plain")).ok

    def spent():
        return [
            (use["spent"], use["reserved"])
            for use in stack.records("budget", "--agent", "support", "--run-id", "first")
        ]

    await asyncio.to_thread(eventually, lambda: spent() == [(0.1, 0), (0.03, 0)])


async def test_calls_past_the_concurrency_cap_wait_and_then_are_refused(client, upstream):
    released = upstream.hold("/limits/held")
    first = asyncio.create_task(client.call("single", {"name": "held"}, timeout=60))
    await asyncio.to_thread(eventually, lambda: upstream.requests("/limits/held"))
    patient = asyncio.create_task(client.call("single", timeout=60))
    assert "1 concurrent calls on single" in (await client.call("single", timeout=1)).error.message
    released.set()
    assert (await first).ok
    assert (await patient).ok


async def test_callers_in_their_own_runs_are_served_in_a_crowd_and_over_a_slow_link(stack, sidecar):
    async def statuses(runs):
        outcomes = await asyncio.gather(*(client.call("cheap", run_id=str(run), timeout=30) for run in runs))
        return {outcome.status for outcome in outcomes}

    async with Relay([stack.control_plane.port]) as link:
        distant = await asyncio.to_thread(stack.start_sidecar, "crowd", control_plane=link.address)
        async with AsyncClient(distant.address) as client:
            assert await statuses(range(600)) == {Status.OK}
            link.delay = 0.46  # so that an answer comes after a lease's usual life
            assert await statuses(range(600, 610)) == {Status.OK}
