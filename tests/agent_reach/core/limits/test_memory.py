"""Who gets memory when, and how well a text's footprint is foretold."""

import asyncio
import tracemalloc

import pytest

from agent_reach.common.exact_json import loads
from agent_reach.common.failure import Code, Failure
from agent_reach.core.limits import footprint
from agent_reach.core.limits.memory import Budget, Hold

MB = 2**20


class ForAction(Hold):
    def can_start_over(self):
        return False


def exhausted():
    """A budget of 8 MB, a hold on all of it, and one that overdraws it."""
    budget = Budget(8 * MB)
    holds = Hold(budget=budget), Hold(budget=budget)
    assert all(budget.take(hold, 8 * MB) for hold in holds)
    return budget, *holds


async def waiting(hold, amount, **options):
    task = asyncio.create_task(hold.reserve(amount, **options))
    await asyncio.sleep(0)
    assert not task.done()
    return task


def test_one_call_at_a_time_overdraws_together_with_its_nested_calls_and_small_calls_still_pass():
    budget, _, borrower = exhausted()
    assert not budget.take(Hold(budget=budget), MB)
    assert budget.take(Hold(budget=budget, family=borrower), 10 * MB)
    assert budget.take(Hold(budget=budget), MB // 8)


async def test_calls_that_each_wait_for_more_while_they_hold_some_all_finish_within_the_bound():
    budget, peaks = Budget(8 * MB), []

    async def call():
        hold = Hold(budget=budget)
        for amount, to_read in [(MB, True), (6 * MB, False)] * 2:
            await hold.reserve(amount, to_read=to_read)
            peaks.append(budget.used + budget.overdraft)
            await asyncio.sleep(0)
        hold.release()

    await asyncio.gather(*(call() for _ in range(50)))
    assert max(peaks) <= (8 + 14) * MB
    assert (budget.used, budget.overdraft) == (0, 0)


async def test_a_reply_that_was_read_is_decoded_before_more_are_read():
    budget, _, borrower = exhausted()
    reading, decoding = await waiting(Hold(budget=budget), MB, to_read=True), await waiting(Hold(budget=budget), MB)
    borrower.release()
    await decoding
    assert not reading.done()
    reading.cancel()


async def test_a_call_that_is_cancelled_as_it_is_granted_or_outlives_its_answer_leaves_nothing_behind():
    budget, first, borrower = exhausted()
    cancelled, answered = Hold(budget=budget), Hold(budget=budget)
    tasks = await waiting(cancelled, MB), await waiting(answered, MB)
    answered.release()
    first.release()
    tasks[0].cancel()
    await asyncio.wait(tasks)
    for hold in (cancelled, borrower):
        hold.release()
    await asyncio.sleep(0)
    assert (budget.used, budget.overdraft) == (0, 0)


async def test_when_too_much_waits_a_query_is_refused_long_before_an_action():
    budget, _, _ = exhausted()
    tasks = [await waiting(Hold(budget=budget), MB, has=8 * MB)]
    with pytest.raises(Failure) as query:
        await Hold(budget=budget).reserve(MB, has=MB)
    tasks.append(await waiting(ForAction(budget=budget), MB, has=16 * MB))
    with pytest.raises(Failure) as action:
        await ForAction(budget=budget).reserve(MB, has=MB)
    assert (query.value.code, query.value.retryable, action.value.retryable) == (Code.OVERLOADED, True, False)
    for task in tasks:
        task.cancel()


async def test_a_calls_replies_are_too_large_together_but_punctuation_in_a_string_is_only_text():
    hold, page = Hold(budget=Budget(MB)), b"[%b[]]" % (b"[]," * 20_000)
    await hold.reserve_to_decode(b'"%b"' % (page * 10))
    await hold.reserve_to_decode(page)
    with pytest.raises(Failure, match="TOO_LARGE"):
        await hold.reserve_to_decode(page)


@pytest.mark.parametrize("member", ["%d.25", "1%d", '"id-%d"', "[[%d]]", '{"id": %d, "tags": ["a b", 0.5]}'])
def test_a_footprint_is_near_what_decoding_takes(member):
    text = f"[{','.join(member % number for number in range(1000, 6000))}]".encode()
    tracemalloc.start()
    value = loads(text)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(value) == 5000
    assert 0.8 < footprint.of_json(text).with_copies(0) / taken < 2
