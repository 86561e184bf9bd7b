"""Each variant's request takes the request stages by itself, so it has its own retries, permits and cost."""

from collections.abc import Callable
from dataclasses import replace

from agent_reach.catalog.parameters import Variant
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.params.variants import applies, form_of, is_empty, is_refused_as_missing
from agent_reach.templates import compile_value
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner


def by_variant(plan: Plan, compile_request: Callable[[Plan], Handler], runner: Runner) -> Handler:
    capability = plan.capability
    if not capability.variants:
        return compile_request(plan)
    handlers = [
        _other_query(variant, runner)
        if variant.capability
        else compile_request(replace(plan, capability=form_of(capability, variant)))
        for variant in capability.variants
    ]

    async def found_by(position: int, call: Call) -> Result | None:
        variant = capability.variants[position]
        try:
            result = await handlers[position](call)
        except Failure as failure:
            # An action goes on to the next only if this one provably did nothing.
            is_safe = failure.effect is Effect.NONE or not capability.is_action
            if is_safe and failure.reply and is_refused_as_missing(variant, failure.reply):
                return None
            raise
        is_final = capability.is_action or isinstance(result, Unfinished)
        return result if is_final or not is_empty(variant, result.data, result.reply) else None

    async def handle(call: Call) -> Result:
        # Admission has refused a call that no variant applies to.
        positions = [position for position, each in enumerate(capability.variants) if applies(each, call.params)]
        for position in positions:
            call.notes["variant"] = position
            if position == positions[-1] or not capability.variants[position].fall_through:
                break
            if result := await found_by(position, call):
                return result
        return await handlers[position](call)

    return handle


def _other_query(variant: Variant, runner: Runner) -> Handler:
    render = None if variant.params is None else compile_value(variant.params)

    async def handle(call: Call) -> Result:
        params = render(call.scope()) if render else call.params
        child = call.child(variant.capability or "", params, all_pages=call.request.all_pages)
        result = await runner.nested(child, may_be_unfinished=True)
        return replace(result, relayed=True)  # a copy, as the other's cache may hold it

    return handle
