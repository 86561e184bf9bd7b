"""Refuses a call that its run has just made three times, to the same answer."""

import time

from agent_reach.common.exact_json import canonical
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.limits.loops import REPEATS, History, Seen
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

# These tell the caller to come back, or must never be mistaken for a refusal.
_NOT_COUNTED = {Code.APPROVAL_REQUIRED, Code.AUTHORIZATION_REQUIRED, Code.IN_PROGRESS, Code.OUTCOME_UNKNOWN}


class LoopGuard:
    def __init__(self) -> None:
        self._history = History()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        history, is_action = self._history, plan.capability.is_action
        # With a key made from its parameters, an identical action is a retry that gets its stored outcome.
        guarded = plan.capability.loop_guard and not (plan.built_in or plan.capability.idempotency_key)

        async def watch(call: Call) -> Result:
            question = hash((plan.name, call.user_key, canonical([call.params, call.request.context])))
            if (
                guarded
                and not call.request.repeat
                and (wait := history.wait(call.request.run_id, question, call.started))
            ):
                raise _looping(plan, wait)
            try:
                result = await inner(call)
            except Failure as failure:
                if is_action and failure.effect is not Effect.NONE:
                    history.changed(call.request.run_id)
                if not (failure.retry_after or failure.code in _NOT_COUNTED):
                    history.add(call.request.run_id, Seen(question, hash(failure.code), time.monotonic(), False))
                raise
            if is_action:
                history.changed(call.request.run_id)
            history.add(call.request.run_id, Seen(question, hash(result.encoded()), time.monotonic(), is_action))
            return result

        return lambda call: watch(call) if call.request.run_id and call.parent is None else inner(call)


def _looping(plan: Plan, wait: float) -> Failure:
    message = f"This run has just made this very call to {plan.name} {REPEATS} times, with the same answer each time."
    advice = "Use the answer that you have, try something different, or tell the user what is in the way."
    return Failure(Code.LOOP_DETECTED, f"{message} It was not made again.", advice, retry_after=wait)
