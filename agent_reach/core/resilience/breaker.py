"""One connector's circuit breaker. It opens for one end user, or for everyone.

- It counts calls in a row that failed. "In a row" is by when they started: a failing call outlasts the healthy ones
  around it, so by their ends scattered failures would look like a run.
- Toward opening for everyone, each end user counts once and a rate limit never. So no one user can shut out the others,
  nor keep them out by failing the trials.
- While it is open, it refuses calls until its wait is over, and then lets one trial call through at a time. A trial
  that fails doubles the wait, up to `open_for`.
- Only a trial closes it. A call that was already running when it opened changes nothing.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from agent_reach.catalog.recovery import BreakerSpec
from agent_reach.common.failure import Cause, Failure

FIRST_WAIT = 1.0
MAX_USERS = 4096  # whose failures are remembered
EVERYONE: Hashable = object()


@dataclass(slots=True, eq=False)
class Outage:
    """The breaker while it is open for someone."""

    of: Hashable  # an end user, or EVERYONE
    wait: float = 0.0
    until: float = 0.0
    trial_running: bool = False


class Breaker:
    def __init__(self, spec: BreakerSpec) -> None:
        self.outages: dict[Hashable, Outage] = {}
        self._spec = spec
        self._failed_starts: LRUCache[Hashable, list[float]] = LRUCache(MAX_USERS)
        self._last_good_start = 0.0

    def refusing(self, user: Hashable, now: float) -> Outage | None:
        """The outage that keeps this user's call out for longest, if any does."""
        closed_to = [outage for outage in self._over(user) if now < outage.until or outage.trial_running]
        return max(closed_to, key=lambda outage: outage.until, default=None)

    def begin_trials(self, user: Hashable) -> list[Outage]:
        """Makes a call that was not refused the trial of each outage over it. `end_trials` must follow."""
        trials = self._over(user)
        for outage in trials:
            outage.trial_running = True
        return trials

    def end_trials(self, trials: Sequence[Outage], *, passed: bool) -> None:
        for outage in trials:
            outage.trial_running = False
            if passed:
                self.outages.pop(outage.of, None)

    def answered(self, started: float) -> None:
        if started > self._last_good_start:
            self._last_good_start = started

    def failed(
        self,
        user: Hashable,
        started: float,
        now: float,
        trials: Sequence[Outage] = (),
        *,
        limited_for: float | None = None,
    ) -> list[Outage]:
        """Returns the outages that this began or prolonged. `limited_for` comes from `rate_limit_wait`."""
        is_news = limited_for is None and not (user in self.outages or self._run_of(user))
        opened = []
        for scope in (user, EVERYONE) if is_news else (user,):
            outage = self.outages.get(scope) or self._count(scope, started)
            if outage and (outage in trials or not outage.wait):
                longest = max(self._spec.open_for.seconds, 0.001)
                outage.wait = min(max(2 * outage.wait, FIRST_WAIT), longest)
                outage.until = now + min(max(outage.wait, limited_for or 0), longest)
                opened.append(outage)
        return opened

    def _over(self, user: Hashable) -> list[Outage]:
        return [self.outages[scope] for scope in (user, EVERYONE) if scope in self.outages]

    def _run_of(self, scope: Hashable) -> list[float]:
        return [start for start in self._failed_starts.get(scope, ()) if start > self._last_good_start]

    def _count(self, scope: Hashable, started: float) -> Outage | None:
        if started <= self._last_good_start:
            return None
        run = self._failed_starts[scope] = [*self._run_of(scope), started]
        if len(run) < self._spec.failures:
            return None
        del self._failed_starts[scope]
        if len(self.outages) >= MAX_USERS:
            del self.outages[next(iter(self.outages))]
        outage = self.outages[scope] = Outage(scope)
        return outage


def rate_limit_wait(failure: Failure) -> float | None:
    """The wait that the upstream asked for, if it refused the call for its rate, and otherwise None."""
    return failure.retry_after if failure.reply is not None and failure.reply.status == 429 else None


def shows_upstream_up(failure: Failure) -> bool | None:
    """What a failure says of its upstream, if anything. A refusal of one caller's input says that it is up."""
    if failure.reply is None:
        return False if failure.cause is Cause.TRANSIENT else None
    status = failure.reply.status
    return failure.cause is not Cause.TRANSIENT or (400 <= status < 500 and status not in (408, 429))
