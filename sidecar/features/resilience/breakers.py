"""Refuses calls at once while their connector is down, as its breaker or its health probe has found."""

import asyncio
import math
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from agent_reach.common.failure import Cause, Code, Failure
from agent_reach.core.resilience.breaker import EVERYONE, Breaker, Outage, rate_limit_wait, shows_upstream_up
from agent_reach.core.resilience.retries import Strategy
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.upstreams import Upstream

FAULT = "breaker"
FAIR_WAIT = 5.0  # an attempt that its caller's deadline ends sooner than this says nothing of the upstream


@dataclass(slots=True)
class _Watch:
    """A connector's breaker, and whether more than one end user has called it."""

    breaker: Breaker
    first_user: Mapping[str, str] | None = None
    has_many_users: bool = False


class Breakers:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._watches: WeakKeyDictionary[Upstream, _Watch] = WeakKeyDictionary()

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        upstream = plan.upstream
        if upstream is None:
            return inner
        watch = self._watches.setdefault(upstream, _Watch(Breaker(upstream.spec.breaker)))
        breaker, fair_wait = watch.breaker, _fair_wait(plan)

        async def handle(call: Call) -> Result:
            if not watch.has_many_users and call.request.context != watch.first_user:
                watch.has_many_users, watch.first_user = watch.first_user is not None, call.request.context
                upstream.faults.pop(FAULT, None)  # which was about the first
            trials = _admit(upstream, breaker, call) if breaker.outages or upstream.faults else ()
            up: bool | None = None
            limited_for = None
            try:
                result = await inner(call)
                up = True
                return result
            except Failure as failure:
                up, limited_for = shows_upstream_up(failure) if call.attempts else None, rate_limit_wait(failure)
                if failure.reply is None and call.remaining <= 0:
                    up = _after_time_out(call, fair_wait)
                raise
            except asyncio.CancelledError:
                up = _after_time_out(call, fair_wait)
                raise
            finally:
                if trials:
                    breaker.end_trials(trials, passed=bool(up))
                if up:
                    breaker.answered(call.started)
                elif up is False:
                    now = time.monotonic()
                    for outage in breaker.failed(_user_of(call), call.started, now, trials, limited_for=limited_for):
                        # A connector's only end user is everyone, unless a rate limit may be that user's own.
                        is_alone = not (watch.has_many_users or (limited_for is not None and call.request.context))
                        self._report(upstream, call, outage.until - now, is_down=is_alone or outage.of is EVERYONE)

        return handle

    def _report(self, upstream: Upstream, call: Call, wait: float, *, is_down: bool) -> None:
        if is_down:
            upstream.faults[FAULT] = _is_open(upstream)
            # The fault ends before the trial, since a capability that is shown as down might never be called again.
            asyncio.get_running_loop().call_later(wait, upstream.faults.pop, FAULT, None)
        cause = f"after a call to {call.request.capability} (trace {call.trace_id})"
        message = f"The breaker opened{'' if is_down else ' for one end user'}, {cause}."
        self._notices.post("breaker", upstream.name, message)


def _user_of(call: Call) -> Hashable:
    return frozenset(call.request.context.items())


def _admit(upstream: Upstream, breaker: Breaker, call: Call) -> list[Outage]:
    """The trials that the call is. Raises `Failure` if it may not go."""
    now, user = time.monotonic(), _user_of(call)
    if probed := next((reason for source, reason in upstream.faults.items() if source != FAULT), None):
        health = upstream.spec.health
        raise _down(f"{upstream.name} is down: {probed}", health.every.seconds if health else 1.0)
    if outage := breaker.refusing(user, now):
        whom = " for this end user" if outage.of is not EVERYONE and call.request.context else ""
        reason = _is_open(upstream) if now < outage.until else "a trial call is finding out whether it is back"
        raise _down(f"{upstream.name} is down{whom}: {reason}", max(outage.until - now, 1.0))
    return breaker.begin_trials(user)


def _is_open(upstream: Upstream) -> str:
    return f"its breaker is open, after {upstream.spec.breaker.failures} calls in a row failed"


def _down(what: str, wait: float) -> Failure:
    return Failure(
        Code.UNAVAILABLE,
        f"{what}. Nothing was sent.",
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
