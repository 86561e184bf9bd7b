"""The stage that fits the outermost call's answer to its `max_tokens`.

The token budget for a summary and data is what is left once the other lines of the rendered outcome have theirs.
"""

from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import MIN_TOKENS, FieldPath, ResultSpec
from agent_reach.common.exact_json import encode, loads
from agent_reach.common.failure import Failure
from agent_reach.common.render import AFTER_SUCCESS, render
from agent_reach.core.results.gate import Gate, is_mostly_text
from agent_reach.core.results.receipts import receipt_of, reports_trouble, targets_of
from agent_reach.core.results.tokens import estimate, estimate_by_sample, fits, shorten
from agent_reach.core.results.trimming import Gated
from agent_reach.runtime.memory import UNCOUNTED_BYTES, reserve_for_result
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.results.refs import REF_BYTES, Refs
from sidecar.features.results.sources import source_of_failure
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

SMALLEST_BUDGET = 40  # enough for a count and a first record
_COSTLIEST_REF = "0f" * REF_BYTES
_JOINS = 4  # the line breaks around the summary and the data

# The start of a text many times too long to show is seldom the part that is wanted. A model searches it instead.
_USUAL_TOKENS, _PREVIEW_TOKENS, _LONG_BYTES = ResultSpec().max_tokens, 400, 16_000
_SEARCH_IT = "Too long to page through: fetch it with find or lines."

_SIZE_ONLY = Gate(ResultSpec())


@lru_cache(maxsize=256)
def steps_that_fit(tokens: int, source: str, next_steps: tuple[str, ...]) -> tuple[str, ...]:
    """The first of them that leave half of `tokens` to the summary and the data."""
    while next_steps and token_budget(tokens, source, "", next_steps, truncated=True) < tokens // 2:
        next_steps = next_steps[:-1]
    return next_steps


@lru_cache(maxsize=256)
def token_budget(tokens: int, source: str, summary: str, next_steps: tuple[str, ...], *, truncated: bool) -> int:
    frame = pb.Outcome(
        status=pb.STATUS_DEGRADED if summary else pb.STATUS_OK,
        summary=summary,
        source=source,
        next_steps=next_steps,
        truncated=truncated,
        ref=_COSTLIEST_REF,
    )
    return max(tokens - estimate(render(frame).encode()) - _JOINS, SMALLEST_BUDGET)


class Gating:
    """It changes nothing that it is given, because a result or a failure may be shared between calls."""

    def __init__(self, refs: Refs) -> None:
        self._refs = refs

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        own_gate = _gate_of(plan.capability)

        async def handle(call: Call) -> Result:
            if call.parent:
                return await inner(call)
            try:
                result = await inner(call)
            except Failure as failure:
                raise await self._fit_failure(call.shown_as or plan, call, failure) from None
            if result.ref:  # a fetch, which has been through the gate
                return result
            if len(encoded := result.encoded()) > UNCOUNTED_BYTES:
                await reserve_for_result(encoded)
            shown = call.shown_as or plan
            spec = shown.capability.result
            tokens, steps = (
                max(call.request.max_tokens or spec.max_tokens, MIN_TOKENS),
                (*result.next_steps, *spec.next_steps),
            )
            if call.request.full:
                return replace(result, next_steps=steps) if steps else result
            if call.request.brief and shown is plan and not result.degraded:
                result, tokens = await self._for_a_model(plan, call, result, tokens)
            gate = own_gate if shown is plan else _gate_of(shown.capability)
            steps = steps and steps_that_fit(tokens, result.source, steps)
            if steps or result.next_steps:
                result = replace(result, next_steps=steps)
            budget = token_budget(tokens, result.source, result.summary, steps, truncated=False)
            if result.ref or (gate.limits_only_size and budget > SMALLEST_BUDGET and fits(encoded, budget)):
                return result
            return await self._fit_result(shown, call, gate, result, tokens)

        return handle

    async def _for_a_model(self, plan: Plan, call: Call, result: Result, tokens: int) -> tuple[Result, int]:
        """The result as `brief` has it, and the tokens that it may take."""
        capability, size = plan.capability, len(result.encoded())
        if capability.is_action and capability.connector and not (capability.batch or capability.job):
            return await self._receipt(plan, call, result, tokens), tokens
        is_usual = tokens == _USUAL_TOKENS and not call.request.max_tokens
        if is_usual and size > _LONG_BYTES and is_mostly_text(result.data, size):
            call.notes["max_tokens"] = _PREVIEW_TOKENS
            return replace(result, summary=f"{result.summary} {_SEARCH_IT}".lstrip()), _PREVIEW_TOKENS
        return result, tokens

    async def _receipt(self, plan: Plan, call: Call, result: Result, tokens: int) -> Result:
        """Says that the action is done. Its reply is shortened, unless the catalog has chosen what to show of it."""
        capability, params = plan.capability, call.request.params
        if not (result.summary or reports_trouble(result.data)):
            targets = "" if result.data else targets_of(capability, plan.parameters.secrets, params)
            result = replace(result, summary=f"Done: {plan.name}{targets}.")
        if capability.result.fields or capability.output or capability.result.on_demand:
            return result
        encoded = result.encoded()
        receipt = await offload_if_large(len(encoded), lambda: receipt_of(result.data, params, tokens // 3))
        if receipt is result.data or not (ref := await self._refs.keep(plan, call, result.source, encoded)):
            return result
        data_json = encode(receipt)
        call.tokens_saved = max(0, estimate_by_sample(encoded) - estimate(data_json))
        return replace(result, data_json=data_json, truncated=True, ref=ref)

    async def _fit_result(self, plan: Plan, call: Call, gate: Gate, result: Result, tokens: int) -> Result:
        # A cursor is of no use once it is cut.
        said = shorten(result.summary, min(tokens // 4 + estimate(result.more.encode()), tokens * 3 // 4))
        budget = token_budget(tokens, result.source, said, tuple(result.next_steps), truncated=True)
        encoded = result.encoded()

        def fit() -> tuple[Gated, bytes]:
            arranged = gate.arrange(result.data)
            whole = encoded if arranged is result.data else encode(arranged)
            return gate.fit(arranged, budget, whole, brief=call.request.brief), whole

        gated, whole = await offload_if_large(len(encoded), fit)
        ref = (
            await self._refs.keep(plan, call, result.source, whole, one_page=bool(result.more))
            if gated.truncated
            else ""
        )
        if gated.truncated:
            call.tokens_saved = max(0, estimate_by_sample(whole) - estimate(gated.summary.encode() + gated.data_json))
        summary = f"{said} {gated.summary}".strip()
        return replace(result, data_json=gated.data_json, summary=summary, truncated=gated.truncated, ref=ref)

    async def _fit_failure(self, plan: Plan, call: Call, failure: Failure) -> Failure:
        spec, source = plan.capability.result, source_of_failure(call)
        if call.request.full:
            call.next_steps = spec.next_steps
            return failure
        tokens = max(call.request.max_tokens or spec.max_tokens, MIN_TOKENS)
        details = b"" if failure.data is None else encode(failure.data)
        suggestion = shorten(failure.suggestion, max(tokens // 4, 40))
        advice = f"{failure.code} {suggestion} Retry after 9999 s."
        budget = token_budget(tokens, source, advice, (), truncated=bool(details))
        if details:  # such as an approval's id, without which the caller cannot go on
            budget = max(budget, tokens // 2)
        whole = failure.message.encode() + details
        if suggestion == failure.suggestion and fits(whole, budget):
            if fits(whole + "".join(f"\n{AFTER_SUCCESS}: {step}" for step in spec.next_steps).encode(), budget):
                call.next_steps = spec.next_steps
            return failure
        message = shorten(failure.message, budget // 2 if details else budget)
        fitted = replace(failure, message=message, suggestion=suggestion)
        if details:
            budget -= estimate(message.encode()) + 1
            gated = await offload_if_large(len(details), lambda: _SIZE_ONLY.fit(failure.data, budget, details))
            if gated.truncated:
                fitted.message, fitted.data = f"{message} {gated.summary}", loads(gated.data_json)
                fitted.ref = await self._refs.keep(plan, call, source, details)
        return fitted


def _gate_of(capability: Capability) -> Gate:
    spec = capability.result
    if capability.batch:  # whose fields are those of each part's result
        spec = structs.replace(spec, on_demand=tuple(FieldPath(f"result.{path}") for path in spec.on_demand))
    return Gate(spec)
