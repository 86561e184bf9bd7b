"""Who gets memory when, and how well a text's footprint is foretold."""

import asyncio
import tracemalloc

import pytest

from agent_reach.common.exact_json import loads
from agent_reach.common.failure import Code, Failure
from agent_reach.core.limits import footprint
from agent_reach.runtime.memory import MemoryPool, Reservation

MB = 2**20


class ForAction(Reservation):
    def can_start_over(self):
        return False


def exhausted():
    """A budget of 8 MB, a hold on all of it, and one that overdraws it."""
    pool = MemoryPool(8 * MB)
    reservations = Reservation(pool=pool), Reservation(pool=pool)
    assert all(pool.take(reservation, 8 * MB) for reservation in reservations)
    return pool, *reservations


async def waiting(reservation, amount, **options):
    task = asyncio.create_task(reservation.reserve(amount, **options))
    await asyncio.sleep(0)
    assert not task.done()
    return task


def test_one_call_at_a_time_overdraws_together_with_its_nested_calls_and_small_calls_still_pass():
    pool, _, borrower = exhausted()
    assert not pool.take(Reservation(pool=pool), MB)
    assert pool.take(Reservation(pool=pool, root=borrower), 10 * MB)
    assert pool.take(Reservation(pool=pool), MB // 8)


async def test_calls_that_each_wait_for_more_while_they_hold_some_all_finish_within_the_bound():
    pool, peaks = MemoryPool(8 * MB), []

    async def call():
        reservation = Reservation(pool=pool)
        for amount, to_read in [(MB, True), (6 * MB, False)] * 2:
            await reservation.reserve(amount, to_read=to_read)
            peaks.append(pool.used + pool.overdraft)
            await asyncio.sleep(0)
        reservation.release()

    await asyncio.gather(*(call() for _ in range(50)))
    assert max(peaks) <= (8 + 14) * MB
    assert (pool.used, pool.overdraft) == (0, 0)


async def test_a_reply_that_was_read_is_decoded_before_more_are_read():
    pool, _, borrower = exhausted()
    reading, decoding = (
        await waiting(Reservation(pool=pool), MB, to_read=True),
        await waiting(Reservation(pool=pool), MB),
    )
    borrower.release()
    await decoding
    assert not reading.done()
    reading.cancel()


async def test_a_call_that_is_cancelled_as_it_is_granted_or_outlives_its_answer_leaves_nothing_behind():
    pool, first, borrower = exhausted()
    cancelled, answered = Reservation(pool=pool), Reservation(pool=pool)
    tasks = await waiting(cancelled, MB), await waiting(answered, MB)
    answered.release()
    first.release()
    tasks[0].cancel()
    await asyncio.wait(tasks)
    for reservation in (cancelled, borrower):
        reservation.release()
    await asyncio.sleep(0)
    assert (pool.used, pool.overdraft) == (0, 0)


async def test_when_too_much_waits_a_query_is_refused_long_before_an_action():
    pool, _, _ = exhausted()
    tasks = [await waiting(Reservation(pool=pool), MB, has=8 * MB)]
    with pytest.raises(Failure) as query:
        await Reservation(pool=pool).reserve(MB, has=MB)
    tasks.append(await waiting(ForAction(pool=pool), MB, has=16 * MB))
    with pytest.raises(Failure) as action:
        await ForAction(pool=pool).reserve(MB, has=MB)
    assert (query.value.code, query.value.retryable, action.value.retryable) == (Code.OVERLOADED, True, False)
    for task in tasks:
        task.cancel()


async def test_a_calls_replies_are_too_large_together_but_punctuation_in_a_string_is_only_text():
    reservation, page = Reservation(pool=MemoryPool(MB)), b"[%b[]]" % (b"[]," * 20_000)
    await reservation.reserve_to_decode(b'"%b"' % (page * 10))
    await reservation.reserve_to_decode(page)
    with pytest.raises(Failure, match="TOO_LARGE"):
        await reservation.reserve_to_decode(page)


@pytest.mark.parametrize("member", ["%d.25", "1%d", '"id-%d"', "[[%d]]", '{"id": %d, "tags": ["a b", 0.5]}'])
def test_a_footprint_is_near_what_decoding_takes(member):
    text = f"[{','.join(member % number for number in range(1000, 6000))}]".encode()
    tracemalloc.start()
    value = loads(text)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(value) == 5000
    assert 0.8 < footprint.of_json(text).with_copies(0) / taken < 2
