"""Answers every call by its deadline. An action that has been sent is not aborted: it runs on, unobserved."""

import asyncio
import copy
import math
from collections.abc import Awaitable
from typing import Any, TypeVar

from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, outcome_unknown
from agent_reach.core.actions.states import Move
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

T = TypeVar("T")

TICK = 0.005  # a call is stopped at most this long after its deadline, and never before it


class _Timer:
    __slots__ = ("has_fired", "timer", "waiting")

    def __init__(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        self.waiting: list[asyncio.Task[Any]] = []  # a task is there once for each of its nested calls
        self.has_fired = False
        self.timer = loop.call_at(when, self._fire)

    def _fire(self) -> None:
        self.has_fired = True
        for task in self.waiting:
            task.cancel()


class DeadlineTimers:
    """`asyncio.timeout_at` for many calls at once: those whose deadlines fall in the same tick share one timer."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._by_tick: dict[int, _Timer] = {}

    async def finish_by(self, deadline: float, work: Awaitable[T]) -> T:
        """Cancels `work` and raises `TimeoutError` once the monotonic clock passes `deadline`."""
        tick, task = math.ceil(deadline / TICK), asyncio.current_task(self._loop)
        assert task is not None
        timer = self._by_tick.get(tick)
        if timer is None or timer.has_fired:
            timer = self._by_tick[tick] = _Timer(self._loop, tick * TICK)
        cancelled_before = task.cancelling()
        timer.waiting.append(task)
        try:
            return await work
        except asyncio.CancelledError:
            if timer.has_fired and task.cancelling() <= cancelled_before + 1:
                raise TimeoutError from None
            raise
        finally:
            if timer.has_fired:
                task.uncancel()
            timer.waiting.remove(task)
            if not timer.waiting:
                timer.timer.cancel()
                if self._by_tick.get(tick) is timer:
                    del self._by_tick[tick]


class Deadline:
    def __init__(self, work: Background) -> None:
        self._work = work
        self._timers = DeadlineTimers()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        async def query(call: Call) -> Result:
            try:
                return await self._timers.finish_by(call.deadline, inner(call))
            except TimeoutError:
                raise _too_late(call) from None

        async def finish(call: Call) -> Result | Failure:
            try:
                return await inner(call)
            except Failure as failure:
                return failure

        async def action(call: Call) -> Result:
            running = self._work.spawn(finish(call))
            try:
                await asyncio.wait([running], timeout=call.remaining)
            finally:
                if not (running.done() or call.action.may_have_happened):
                    call.action.move(Move.WITHDRAW)
                    running.cancel()
            if not running.done():
                raise _unanswered(call) if call.action.may_have_happened else _too_late(call)
            if isinstance(answer := running.result(), Failure):
                raise answer
            return answer

        return action if plan.capability.is_action else query


def _allowed(call: Call) -> str:
    return f"{round(call.deadline - call.started, 3):g} s"


def _unanswered(call: Call) -> Failure:
    failure = outcome_unknown(f"No answer came within {_allowed(call)}.")
    failure.data = copy.deepcopy(call.progress)  # which goes on changing
    return failure


def _too_late(call: Call) -> Failure:
    message = f"The call did not finish within {_allowed(call)}. Nothing was changed."
    return Failure(Code.DEADLINE_EXCEEDED, message, "Try again, or allow more time.", retryable=True)
