"""Tries a request again after a transient failure.

- An action is sent again only if it provably took no effect, or its capability declares that repeating it is safe.
- Once an attempt may have had an effect, no later failure says that nothing happened.
- An action's last possible attempt is never cut short, because its late reply is what settles it.
"""

import asyncio
import time
from weakref import WeakKeyDictionary

from agent_reach.common.failure import Cause, Effect, Failure
from agent_reach.core.resilience.retries import RetryBudget, Strategy, provably_refused
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.upstreams import Upstream

SHORTEST_ATTEMPT = 0.1  # with less time left than this, the failure in hand is a better answer than a time-out


class Retries:
    def __init__(self) -> None:
        self._budgets: WeakKeyDictionary[Upstream, RetryBudget] = WeakKeyDictionary()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        if plan.upstream is None:
            return inner
        budget = self._budgets.setdefault(plan.upstream, RetryBudget(plan.upstream.spec.retry_budget))
        return _Attempts(plan, budget, inner).handle


class _Attempts:
    def __init__(self, plan: Plan, budget: RetryBudget, inner: Handler) -> None:
        self._capability = plan.capability
        self._strategy = Strategy.of(plan.capability, plan.grants)
        self._timeout = self._strategy.attempt_timeout
        self._budget, self._inner = budget, inner

    async def handle(self, call: Call) -> Result:
        self._budget.earn(call.started)
        if self._timeout:
            call.attempt_timeout = self._timeout_of(call, 1)
        try:
            return await self._inner(call)
        except Failure as failure:
            if failure.cause is not Cause.TRANSIENT:
                raise self._final([failure]) from None
            failures = [failure]
        return await self._retry(call, failures)

    async def _retry(self, call: Call, failures: list[Failure]) -> Result:
        while (wait := self._wait_before_next(call, failures)) is not None:
            await asyncio.sleep(wait)
            call.attempt_timeout = self._timeout_of(call, len(failures) + 1)
            try:
                return await self._inner(call)
            except Failure as failure:
                if failure.status == "STATUS_DENIED":
                    # The call was not refused, only its retry: what the upstream did is still the news.
                    last = failures[-1]
                    last.message += f" It was not tried again. {failure.message}"
                    last.retry_after = max(last.retry_after, failure.retry_after)
                    break
                failures.append(failure)
        raise self._final(failures)

    def _wait_before_next(self, call: Call, failures: list[Failure]) -> float | None:
        last = failures[-1]
        if last.cause is not Cause.TRANSIENT or len(failures) >= self._strategy.attempts:
            return None
        if not (self._repeatable(call) or provably_refused(last)):
            return None
        wait = self._strategy.wait(len(failures), last.retry_after)
        return wait if wait + SHORTEST_ATTEMPT <= call.remaining and self._budget.spend(time.monotonic()) else None

    def _repeatable(self, call: Call) -> bool:
        capability = self._capability
        if not capability.is_action or capability.idempotent:
            return True
        return bool(capability.idempotency_header and call.upstream_key)

    def _timeout_of(self, call: Call, attempt: int) -> float:
        if self._capability.is_action and (attempt >= self._strategy.attempts or not self._repeatable(call)):
            return 0.0
        return self._timeout if self._timeout < call.remaining else 0.0

    def _final(self, failures: list[Failure]) -> Failure:
        last = failures[-1]
        if len(failures) > 1:
            last.message += f" It was tried {len(failures)} times."
        if self._capability.is_action and last.effect is Effect.NONE:
            if doubtful := next((failure for failure in failures if failure.effect is Effect.UNKNOWN), None):
                message = f"{doubtful.message} Then: {last.message}"
                return Failure(last.code, message, effect=Effect.UNKNOWN, cause=last.cause, reply=last.reply)
            if last.reply or last.cause is Cause.TRANSIENT:
                last.message += " Nothing was changed."
        return last
