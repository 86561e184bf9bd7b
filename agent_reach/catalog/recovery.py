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
    """The most attempts, counting the first: 3 by default. Each one counts against rate limits and is charged."""
    backoff: Duration | None = None
    """The first wait, `200ms` by default, which doubles with each attempt. The real wait is between half of it and
    all of it, and at least the upstream's `Retry-After`."""
    max_backoff: Duration | None = None
    """The wait at which the doubling stops: `5s` by default."""
    attempt_timeout: Duration | None = None
    """Gives up on an attempt that hangs for this long. Without it, one attempt may take all of the call's time."""


class BreakerSpec(Spec):
    failures: Positive = 5
    """The number of failed calls in a row that opens the breaker."""
    open_for: Duration = Duration("60s")
    """The longest wait before a trial call."""


class HealthSpec(Spec):
    """A query that the control plane makes on a schedule."""

    capability: str
    """The query. No agent needs a grant for it."""
    params: JsonObject = {}
    """The query's parameters."""
    every: Duration = Duration("30s")
    """The time between probes."""
    failures: Positive = 2
    """The number of failed probes in a row that marks the connector as down. One good probe brings it back."""

    def __post_init__(self) -> None:
        if self.every.seconds < 1:
            raise ValueError("'every' is too short. Use 1s or more.")


class Fallback(Spec):
    """Another capability, or a query's last good result up to the age `last_good`."""

    capability: str | None = None
    """Another capability of the same kind to call."""
    params: JsonObject | None = None
    """That capability's parameters. By default it gets the call's own."""
    last_good: Duration | None = None
    """In place of `capability`: this sidecar's last result for the same query, parameters and end user, up to this
    age."""

    def __post_init__(self) -> None:
        self.exactly_one_of("capability", "last_good")
        if self.last_good and self.params is not None:
            raise ValueError("A last good result takes no 'params'. Remove them.")


class ErrorRule(Spec):
    """What a failed reply means."""

    when: Condition
    """A condition on the failed reply's `status`, `headers` and `body`."""
    treat_as: Literal["transient", "recoverable", "permanent"] | None = None
    """The error's class: `transient`, `recoverable` or `permanent`."""
    code: str | None = None
    """An error code of your own, for the caller."""
    meaning: str | None = None
    """What the caller is told has happened."""
    suggestion: str | None = None
    """What the caller is told to do next."""
    effect: Literal["none", "unknown", "applied"] | None = None
    """What the error means for an action: `none`, `unknown` or `applied`."""

    def __post_init__(self) -> None:
        if self.effect == "applied" and self.treat_as in ("transient", "recoverable"):
            raise ValueError("An action that took effect is never tried again. Remove 'treat_as'.")
        if self.code is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", self.code):
            raise ValueError("A code is up to 64 letters, digits, '_', '.' and '-', such as TICKET_NOT_FOUND.")
        if self.code in Code.__members__:
            raise ValueError(f"{self.code} is one of Agent-Reach's own codes. Choose another.")
