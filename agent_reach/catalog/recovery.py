"""How calls recover: `retry`, `breaker`, `health`, `fallback`, and a response's `errors`."""

import re
from typing import Annotated, Literal

import msgspec

from agent_reach.catalog.scalars import Condition, Duration
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code

MAX_ATTEMPTS = 10

Share = Annotated[float, msgspec.Meta(ge=0, le=MAX_ATTEMPTS)]


class RetrySpec(Spec):
    """How a call is retried. What a grant leaves unset comes from the capability, and then from the defaults."""

    attempts: Annotated[int, msgspec.Meta(ge=1, le=MAX_ATTEMPTS)] | None = None
    backoff: Duration | None = None
    max_backoff: Duration | None = None
    attempt_timeout: Duration | None = None


class BreakerSpec(Spec):
    failures: Positive = 5
    open_for: Duration = Duration("60s")  # the longest wait for a trial


class HealthSpec(Spec):
    """A query that the control plane makes on a schedule."""

    capability: str
    params: JsonObject = {}
    every: Duration = Duration("30s")
    failures: Positive = 2

    def __post_init__(self) -> None:
        if self.every.seconds < 1:
            raise ValueError("'every' is too short. Use 1s or more.")


class Fallback(Spec):
    """Another capability, or a query's last good result up to the age `last_good`."""

    capability: str | None = None
    params: JsonObject | None = None  # unset passes the call's own
    last_good: Duration | None = None

    def __post_init__(self) -> None:
        self.exactly_one_of("capability", "last_good")
        if self.last_good and self.params is not None:
            raise ValueError("A last good result takes no 'params'. Remove them.")


class ErrorRule(Spec):
    """What a failed reply means."""

    when: Condition
    treat_as: Literal["transient", "recoverable", "permanent"] | None = None
    code: str | None = None
    meaning: str | None = None
    suggestion: str | None = None
    effect: Literal["none", "unknown", "applied"] | None = None  # if unset, the effect is what the reply proves

    def __post_init__(self) -> None:
        if self.effect == "applied" and self.treat_as in ("transient", "recoverable"):
            raise ValueError("An action that took effect is never tried again. Remove 'treat_as'.")
        if self.code is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", self.code):
            raise ValueError("A code is up to 64 letters, digits, '_', '.' and '-', such as TICKET_NOT_FOUND.")
        if self.code in Code.__members__:
            raise ValueError(f"{self.code} is one of Agent-Reach's own codes. Choose another.")
