"""How often and how soon one agent's call to one capability is tried again."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from agent_reach.catalog.model import Capability, Grant
from agent_reach.failure import Effect, Failure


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
        """Never less than the upstream asked for, and spread so that calls which failed together return apart."""
        half = min(self.backoff * 2.0 ** (attempts_made - 1), self.max_backoff) / 2
        return max(half, retry_after) + random.uniform(0, half)


def provably_refused(failure: Failure) -> bool:
    """Whether an action that is not idempotent may be sent again.

    Of all transient replies only a rate limit is proof, or one whose rule in the catalog says `effect: none`.
    """
    is_proof = failure.reply is None or failure.reply.status == 429 or failure.effect_is_declared
    return failure.effect is Effect.NONE and is_proof
