import asyncio
import time

import pytest

from sidecar.pipeline.deadline import DeadlineTimers


async def test_only_the_calls_that_are_still_running_time_out():
    alarms, deadline = DeadlineTimers(), time.monotonic() + 0.05
    calls = [alarms.finish_by(deadline, asyncio.sleep(seconds, "done")) for seconds in (0, 60, 0, 60)]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    assert [answer if answer == "done" else type(answer) for answer in answers] == ["done", TimeoutError] * 2


async def test_a_deadline_shared_with_a_nested_call_is_the_outer_ones_and_leaves_the_task_uncancelled():
    alarms, deadline = DeadlineTimers(), time.monotonic()

    async def outer():
        with pytest.raises(asyncio.CancelledError):
            await alarms.finish_by(deadline, asyncio.sleep(60))
        raise asyncio.CancelledError

    with pytest.raises(TimeoutError):
        await alarms.finish_by(deadline, outer())
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancellation_from_outside_is_no_time_out():
    task = asyncio.create_task(DeadlineTimers().finish_by(time.monotonic() + 60, asyncio.sleep(60)))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
