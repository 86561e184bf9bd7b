"""Answers every call by its deadline. An action that has been sent is not aborted: it runs on, unobserved."""

import asyncio
import copy

from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, outcome_unknown
from agent_reach.core.actions.states import Move
from sidecar.pipeline.alarms import Alarms
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan


class Deadline:
    def __init__(self, work: Background) -> None:
        self._work = work
        self._alarms = Alarms()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        async def query(call: Call) -> Result:
            try:
                return await self._alarms.finish_by(call.deadline, inner(call))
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
