"""One capability, as one agent may use it: everything that the stages need in order to compile."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from agent_reach.catalog.model import Capability
from agent_reach.common.built_ins import ROLLBACK
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.core.audit.capture import Capture
from agent_reach.core.limits.rules import check_given_budget
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.entitlements import Entitlement
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.upstreams import Upstream


class Superseded(Failure):
    """The plan was replaced or withdrawn while a call waited. If nothing was sent, the runner starts the call over."""

    def __init__(self) -> None:
        message = "The catalog changed while this call was running."
        super().__init__(Code.UNAVAILABLE, message, "Call again.", retryable=True)


@dataclass(slots=True, eq=False)
class Standing:
    """Whether a plan may be used right now. Copies of a plan share one."""

    pause: Pause | None = None
    superseded: bool = False

    def check(self) -> None:
        if self.superseded:
            raise Superseded
        if self.pause:
            raise self.pause.refusal()


@dataclass(slots=True, eq=False)
class Plan(Entitlement):
    upstream: Upstream | None
    fingerprint: str  # changes with anything in the catalog that bears on this plan
    standing: Standing = field(default_factory=Standing)
    built_in: Handler | None = None
    handler: Handler | None = None  # None until it is compiled, and for a subscription
    capture: Capture | None = None  # None until a call is recorded

    @property
    def is_journaled(self) -> bool:
        """Whether a journal entry stands for its calls, in place of a claim."""
        return bool(self.capability.steps) or self.name == ROLLBACK

    @property
    def trouble(self) -> str | None:
        """Why a call would fail just now, if that is known."""
        if self.standing.pause:
            return "it is paused"
        return self.upstream.trouble if self.upstream else None


class BuiltIn(NamedTuple):
    """One of the product's own capabilities."""

    name: str
    capability: Capability
    handler: Handler
    needs_grant: bool = False  # otherwise every agent has it


# Wraps a handler, once for each plan. A stage with nothing to do for a plan returns `inner`, and so costs nothing.
Stage: TypeAlias = Callable[[Plan, Handler], Handler]


def admitted_params(plan: Plan, given: JsonObject, context: Mapping[str, str]) -> JsonObject:
    """The parameters that a call would send. Raises `Failure` if it is not valid or not allowed."""
    plan.standing.check()
    return plan.admit(given, context)


def admit(plan: Plan, inner: Handler) -> Handler:
    """The stage for parameters and policy. Policy comes last, so that it judges the values that will be sent."""

    def handle(call: Call) -> Awaitable[Result]:
        if call.request.run_budget:
            check_given_budget(call.request.run_budget, call.request.run_id)
        call.params = admitted_params(plan, call.request.params, call.request.context)
        call.admitted = True
        return inner(call)

    return handle
