"""A call that names an intent instead of a capability. It runs a query that is clearly meant, and never an action."""

import asyncio

from msgspec.structs import replace

from agent_reach.common.failure import Code, Failure
from agent_reach.core.search.answers import Question
from sidecar.features.resolve.resolver import Found, Resolver
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import Plan, admitted_params
from sidecar.pipeline.runner import DEFAULT_TIMEOUT, Runner
from sidecar.pipeline.table import Table

UNRESOLVED = "UNRESOLVED"


async def answer_by_intent(
    resolver: Resolver, table: Table, runner: Runner, call: Call, intent: str
) -> Result | Failure:
    """Like `Runner.answer`."""
    try:
        async with asyncio.timeout(call.request.timeout or DEFAULT_TIMEOUT):
            found = await resolver.find(Question.of(intent), call)
    except TimeoutError:
        late = Failure(Code.DEADLINE_EXCEEDED, "The intent was not resolved in time. Nothing was sent.", retryable=True)
        return runner.refuse(call, late)
    except Failure as failure:
        return runner.refuse(call, failure)

    plans = [table.plans[name] for name in found.resolution.names]
    for plan in plans or [None]:  # type: ignore[list-item]
        found.offer.note_in(call, plan)
    if why_not := _why_not(found, plans, call):
        return runner.refuse(call, _unresolved(found, why_not))
    # Nothing is learned from it: the ranking chose it, and would only be agreeing with itself.
    found.offer.taken = plans[0].name
    call.request = replace(call.request, capability=plans[0].name, only_if_query=True)
    return await runner.answer(call)


def _why_not(found: Found, plans: list[Plan], call: Call) -> str:
    if not plans:
        return "Nothing was run."
    if not found.clear_winner:
        return "Nothing was run, because no capability that can be called is clearly the one meant."
    best = plans[0]
    if best.capability.kind != "query":
        return f"Nothing was run, because the best match, {best.name}, is not a query and must be called by name."
    try:
        admitted_params(best, call.request.params, call.request.context)
    except Failure as failure:
        return f"Nothing was run, because the best match, {best.name}, refuses this call. {failure.message}"
    return ""


def _unresolved(found: Found, why_not: str) -> Failure:
    resolution = found.resolution
    suggestion = "Call one of the candidates by name." if resolution.candidates else ""
    data = {"candidates": [candidate.record() for candidate in resolution.candidates]}
    return Failure(UNRESOLVED, f"{why_not} {resolution.note}".rstrip(), suggestion, data=data)
