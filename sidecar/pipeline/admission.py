"""Parameters and policy. Policy comes last, so that it judges the values that will be sent."""

from collections.abc import Awaitable, Mapping

from agent_reach.common.exact_json import JsonObject
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan


def admitted_params(plan: Plan, given: JsonObject, context: Mapping[str, str]) -> JsonObject:
    """The parameters that a call would send. Raises `Failure` if it is not valid or not allowed."""
    plan.standing.check()
    return plan.admit(given, context)


def admit(plan: Plan, inner: Handler) -> Handler:
    def handle(call: Call) -> Awaitable[Result]:
        call.params = admitted_params(plan, call.request.params, call.request.context)
        call.admitted = True
        return inner(call)

    return handle
