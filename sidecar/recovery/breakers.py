"""Refuses calls at once while their connector is down, as its breaker or its health probe has found."""

import asyncio
import math
import time
from weakref import WeakKeyDictionary

from agent_reach.failure import Cause, Code, Failure
from agent_reach.recovery.breaker import Breaker, shows_upstream_up
from agent_reach.recovery.strategy import Strategy
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.snapshots.upstreams import Upstream

FAULT = "breaker"
FAIR_WAIT = 5.0  # an attempt that its caller's deadline ends sooner than this says nothing of the upstream


class Breakers:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._breakers: WeakKeyDictionary[Upstream, Breaker] = WeakKeyDictionary()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        upstream = plan.upstream
        if upstream is None:
            return inner
        breaker = self._breakers.setdefault(upstream, Breaker(upstream.spec.breaker))
        fair_wait = _fair_wait(plan)

        async def handle(call: Call) -> Result:
            trial = (breaker.open_until or upstream.faults) and _admit_trial(upstream, breaker)
            up: bool | None = None
            try:
                result = await inner(call)
                up = True
                return result
            except Failure as failure:
                up = shows_upstream_up(failure) if call.attempts else None
                if failure.reply is None and call.remaining <= 0:
                    up = _after_time_out(call, fair_wait)
                raise
            except asyncio.CancelledError:
                up = _after_time_out(call, fair_wait)
                raise
            finally:
                if trial:
                    breaker.end_trial(up, time.monotonic())
                    if up is False:
                        self._report_open(upstream, call)
                elif up:
                    breaker.answered(call.started)
                elif up is False and breaker.failed(call.started, time.monotonic()):
                    self._report_open(upstream, call)

        return handle

    def _report_open(self, upstream: Upstream, call: Call) -> None:
        spec = upstream.spec.breaker
        upstream.faults[FAULT] = f"its breaker is open, after {spec.failures} calls in a row failed"
        # The fault ends before the trial, since a capability that is shown as down might never be called again.
        asyncio.get_running_loop().call_later(spec.open_for.seconds, upstream.faults.pop, FAULT, None)
        name = call.request.capability
        message = f"The breaker opened for {spec.open_for}, after a call to {name} (trace {call.trace_id})."
        self._notices.post("breaker", upstream.name, message)


def _admit_trial(upstream: Upstream, breaker: Breaker) -> bool:
    """Raises `Failure` unless this call is the breaker's trial."""
    now = time.monotonic()
    if not upstream.faults and breaker.begin_trial(now):
        return True
    reason = next(iter(upstream.faults.values()), "a trial call is finding out whether it is back")
    health = upstream.spec.health
    wait = max(breaker.open_until - now, 1.0) if breaker.open_until or not health else health.every.seconds
    raise Failure(
        Code.UNAVAILABLE,
        f"{upstream.name} is down: {reason}. Nothing was sent.",
        f"Try again in {math.ceil(wait)} s, or do without it.",
        retryable=True,
        retry_after=wait,
        cause=Cause.TRANSIENT,
    )


def _fair_wait(plan: Plan) -> float:
    """How long an attempt must go unanswered to count against the upstream. The catalog decides, never a caller."""
    timeout = plan.capability.timeout
    attempt_timeout = Strategy.of(plan.capability, plan.grants).attempt_timeout
    return min(FAIR_WAIT, timeout.seconds / 2 if timeout else FAIR_WAIT, attempt_timeout * 0.9 or FAIR_WAIT)


def _after_time_out(call: Call, fair_wait: float) -> bool | None:
    return False if any(attempt.seconds >= fair_wait for attempt in call.attempts) else None
