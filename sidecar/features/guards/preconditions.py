"""Lets an action through only once its preconditions' queries have shown, just now, that it may be done."""

from collections.abc import Callable

from agent_reach.catalog.actions import Precondition
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Failure
from agent_reach.core.policy.preconditions import applies, check, degraded, unchecked
from agent_reach.templates import Scope, compile_value
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner


class Preconditions:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        checks = [(spec, compile_value(spec.params)) for spec in plan.capability.preconditions]

        async def handle(call: Call) -> Result:
            for spec, params in checks:
                if applies(spec, call.params, call.request.context):
                    check(spec, call.params, call.request.context, await self._ask(spec, params, call))
            return await inner(call)

        return handle if checks else inner

    async def _ask(self, spec: Precondition, params: Callable[[Scope], Json], call: Call) -> Json:
        query = call.child(spec.capability, params(call.scope()), fresh=True)
        try:
            result = await self._runner.nested(query)
        except Failure as failure:
            raise unchecked(failure) from None
        if result.degraded:
            raise degraded()
        return result.data
