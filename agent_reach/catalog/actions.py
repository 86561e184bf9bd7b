"""What guards a call: `verify` on an action, and `preconditions` and `approval` on a capability or a grant."""

from typing import Literal

from agent_reach.catalog.scalars import Condition, Duration, Expression, Zone
from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject

MAX_ANSWER_AGE = 300


class VerifySpec(Spec):
    """A query that settles an unknown outcome. Expressions see `params`, `context` and `result`."""

    capability: str
    """The query. It needs its own grant, which may be `direct: false`. It uses neither the cache nor fallbacks."""
    applied_when: Condition
    """A condition on `result`, `params`, `context` and `idempotency_key` that shows that the action took effect."""
    params: JsonObject = {}
    """The query's parameters."""
    extract: Expression | None = None
    """An expression for the action's result. The action's allowlist applies to it."""
    absent_when: Condition | None = None
    """A condition that shows that the action had no effect. Without it, the query can never prove that."""
    after: Duration | None = None
    """How late the effect can appear. `absent_when` counts only once the outcome has been unknown for this long."""

    def __post_init__(self) -> None:
        if not self.applied_when.clauses or (self.absent_when and not self.absent_when.clauses):
            raise ValueError("An empty condition would hold for any result. Say what the result must show.")
        if self.absent_when and not self.after:
            raise ValueError("An action can land late, so 'absent_when' needs 'after': how late at most, such as 5m.")


class ApprovalSpec(Spec):
    """A person must approve the call. The condition sees `params`, `context` and `now`."""

    by: Literal["operator", "user"] = "operator"
    """Who approves: an `operator`, or the `user` in the conversation. Neither can decide for the other."""
    when: Condition | None = None
    """A condition on `params`, `context` and `now`. A call needs approval if it holds, or cannot be judged."""
    timezone: Zone = Zone("UTC")
    """The zone in which `when` reads `now`."""
    reason: str = ""
    """Why approval is needed, for the approver and the caller."""
    expires: Duration = Duration("1h")
    """How long a request waits for a decision. The decision then stands for as long again."""

    def __post_init__(self) -> None:
        if self.expires.seconds < 1:
            raise ValueError("'expires' must be 1s or more.")


class Precondition(Spec):
    """What must be true before a call is made: of the call, of the time, or of a query's result."""

    require: Condition
    """A condition on `params`, `context`, `call`, `now` and `result` that must hold. `result` has passed the query's
    allowlist."""
    capability: str | None = None
    """The query. It needs a grant, is charged, and uses neither the result cache nor fallbacks."""
    params: JsonObject = {}
    """The query's parameters. Placeholders read the call's parameters, its context and `call`."""
    cache: Duration | None = None
    """For how long the query's answer stands for the same question, up to `5m`. Without it, every call asks."""
    when: Condition | None = None
    """A condition like `require`, without `result`. If it is false, the check is skipped. If a value has the wrong
    type, the check is made. Without `when`, every call is checked."""
    timezone: Zone = Zone("UTC")
    """The zone in which the conditions read `now`."""
    message: str = ""
    """What the model is told when the call is refused."""
    reason: Expression | None = None
    """An expression for a text, or a list of texts, that the refusal quotes. It quotes nothing else of the result."""
    suggestion: str = ""
    """What the model is told to do instead."""

    def __post_init__(self) -> None:
        if not self.require.clauses:
            raise ValueError("'require' is empty. Say what must be true, such as {result.status: open}.")
        if self.capability is None and (self.params or self.cache):
            raise ValueError("'params' and 'cache' are a query's. Name it under 'capability'.")
        if self.cache and self.cache.seconds > MAX_ANSWER_AGE:
            raise ValueError("'cache' must be 5m or less, so that a change of policy soon takes effect.")
