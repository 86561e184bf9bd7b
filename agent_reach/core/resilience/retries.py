"""How often and how soon a call is tried again, and the budget that keeps retries from multiplying the load."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from agent_reach.catalog.model import Capability, Grant
from agent_reach.common.clock import backoff
from agent_reach.common.failure import Effect, Failure

WINDOW = 5.0  # seconds; this window and the one before it count
FLOOR = 10  # retries beyond the share, so that a quiet connector can still retry


@dataclass(frozen=True, slots=True)
class Strategy:
    attempts: int = 3
    backoff: float = 0.2
    max_backoff: float = 5.0
    attempt_timeout: float = 0.0  # zero leaves an attempt all the time that there is

    @classmethod
    def of(cls, capability: Capability, grants: Iterable[Grant]) -> Self:
        """A grant overrides the capability, and a narrower grant a wider one."""
        widest_first = sorted(grants, key=lambda grant: (grant.names_one, len(grant.capability or "")))
        attempts, times = cls().attempts, {}
        for spec in [capability.retry, *(grant.retry for grant in widest_first)]:
            attempts = spec.attempts or attempts
            for name in ("backoff", "max_backoff", "attempt_timeout"):
                if duration := getattr(spec, name):
                    times[name] = duration.seconds
        return cls(attempts, **times)

    def wait(self, attempts_made: int, retry_after: float) -> float:
        return backoff(attempts_made, self.backoff, self.max_backoff, at_least=retry_after)


def provably_refused(failure: Failure) -> bool:
    """Whether an action that is not idempotent may be sent again.

    Of all transient replies only a rate limit is proof, or one whose rule in the catalog says `effect: none`.
    """
    is_proof = failure.reply is None or failure.reply.status == 429 or failure.effect_is_declared
    return failure.effect is Effect.NONE and is_proof


class RetryBudget:
    __slots__ = ("_calls", "_earlier_calls", "_earlier_retries", "_retries", "_share", "_window_ends")

    def __init__(self, share: float) -> None:
        self._share = share
        self._calls = self._retries = self._earlier_calls = self._earlier_retries = 0
        self._window_ends = 0.0

    def earn(self, now: float) -> None:
        """Counts a first attempt."""
        if now >= self._window_ends:
            self._next_window(now)
        self._calls += 1

    def spend(self, now: float) -> bool:
        """Counts a retry, if the budget allows one."""
        if now >= self._window_ends:
            self._next_window(now)
        if self._retries + self._earlier_retries >= FLOOR + self._share * (self._calls + self._earlier_calls):
            return False
        self._retries += 1
        return True

    def _next_window(self, now: float) -> None:
        adjacent = now < self._window_ends + WINDOW
        self._earlier_calls, self._earlier_retries = (self._calls, self._retries) if adjacent else (0, 0)
        self._calls = self._retries = 0
        self._window_ends = now + WINDOW
