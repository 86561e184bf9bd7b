"""`max_concurrent`: a cap on the attempts running at once in this sidecar. A call waits its turn, for a while."""

import asyncio
from weakref import WeakValueDictionary

from agent_reach.common.failure import Code, Failure
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

WAIT_TIMEOUT = 0.5  # of the time that the call has left


class Concurrency:
    def __init__(self) -> None:
        self._turns: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        # The capability's cap goes outside, so that a call waiting for it holds none of the connector's turns.
        if plan.upstream and plan.upstream.spec.max_concurrent:
            inner = self._capped(f"the connector {plan.upstream.name}", plan.upstream.spec.max_concurrent, inner)
        if plan.capability.max_concurrent:
            inner = self._capped(plan.name, plan.capability.max_concurrent, inner)
        return inner

    def _capped(self, subject: str, cap: int, inner: Handler) -> Handler:
        turns = self._turns.setdefault((subject, cap), asyncio.Semaphore(cap))

        async def handle(call: Call) -> Result:
            try:
                async with asyncio.timeout(call.remaining * WAIT_TIMEOUT):
                    await turns.acquire()
            except TimeoutError:
                message = f"The limit of {cap} concurrent calls on {subject} is in use."
                raise Failure(Code.RATE_LIMITED, message, "Try again in 1 s.", retryable=True, retry_after=1) from None
            try:
                return await inner(call)
            finally:
                turns.release()

        return handle
