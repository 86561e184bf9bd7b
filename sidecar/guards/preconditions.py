"""Lets an action through only once its preconditions' queries have shown, just now, that it may be done."""

from collections.abc import Callable

from agent_reach.catalog.guards import Precondition
from agent_reach.exact_json import Json
from agent_reach.failure import Code, Failure
from agent_reach.guards.strict import Doubt, first_unmet, may_hold
from agent_reach.templates import Scope, compile_value
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

_UNCHECKED = "A precondition could not be checked"


class Preconditions:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        checks = [(spec, compile_value(spec.params)) for spec in plan.capability.preconditions]

        async def handle(call: Call) -> Result:
            for spec, params in checks:
                if applies(spec, call):
                    _judge(spec, _facts(call) | {"result": await self._ask(spec, params, call)})
            return await inner(call)

        return handle if checks else inner

    async def _ask(self, spec: Precondition, params: Callable[[Scope], Json], call: Call) -> Json:
        query = call.child(spec.capability, params(call.scope()), fresh=True)
        try:
            result = await self._runner.nested(query)
        except Failure as failure:
            advice = "Tell the operator." if failure.code == Code.NOT_ALLOWED else failure.suggestion
            refusal = _refusal(f"{_UNCHECKED}: {failure.message}", advice)
            refusal.retryable, refusal.retry_after = failure.retryable, failure.retry_after
            raise refusal from None
        if result.degraded:
            raise _refusal(f"{_UNCHECKED}: its query gave only a degraded result.", "Try again later.")
        return result.data


def applies(spec: Precondition, call: Call) -> bool:
    return spec.when is None or may_hold(spec.when, _facts(call))


def _facts(call: Call) -> dict[str, Json]:
    return {"params": call.params, "context": dict(call.request.context)}


def _judge(spec: Precondition, facts: Json) -> None:
    try:
        unmet = first_unmet(spec.require, facts)
    except Doubt as doubt:
        raise _refusal(f"{_UNCHECKED}: {doubt}.", "Check the parameters, or tell the operator.") from None
    if unmet:
        message = spec.message.strip() or f"A precondition does not hold: {unmet} is not as it must be."
        raise _refusal(message, spec.suggestion or "Do not repeat the call unchanged.")


def _refusal(message: str, suggestion: str) -> Failure:
    return Failure(Code.PRECONDITION_FAILED, f"{message} The action was not sent.", suggestion)
