"""What guards an action: `preconditions` and `verify` on a capability, and `approval` on a capability or a grant."""

from agent_reach.catalog.scalars import Condition, Duration, Expression
from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject


class VerifySpec(Spec):
    """A query that settles an unknown outcome. Expressions see `params`, `context` and `result`."""

    capability: str
    applied_when: Condition
    params: JsonObject = {}
    extract: Expression | None = None  # the action's own result
    absent_when: Condition | None = None
    after: Duration | None = None  # the longest that an action can take to show up in the query

    def __post_init__(self) -> None:
        if not self.applied_when.clauses or (self.absent_when and not self.absent_when.clauses):
            raise ValueError("An empty condition would hold for any result. Say what the result must show.")
        if self.absent_when and not self.after:
            raise ValueError("An action can land late, so 'absent_when' needs 'after': how late at most, such as 5m.")


class ApprovalSpec(Spec):
    """A person must approve the call. The condition sees `params` and `context`."""

    when: Condition | None = None
    reason: str = ""
    expires: Duration = Duration("1h")

    def __post_init__(self) -> None:
        if self.expires.seconds < 1:
            raise ValueError("'expires' must be 1s or more.")


class Precondition(Spec):
    """A query, and what must be true of its result. Conditions see `params` and `context`, and `require` `result`."""

    capability: str
    require: Condition
    params: JsonObject = {}
    when: Condition | None = None  # unset checks every call
    message: str = ""
    suggestion: str = ""

    def __post_init__(self) -> None:
        if not self.require.clauses:
            raise ValueError("'require' is empty. Say what must be true, such as {result.status: open}.")
