"""Between the gRPC contract's messages and the pipeline's own types."""

import logging
import time
from itertools import accumulate

from agent_reach.common import exact_json
from agent_reach.common.built_ins import DRY_RUN
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.common.wire import STATUSES, error_of
from agent_reach.core.search.answers import Question
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.resolve.resolver import Resolver
from sidecar.features.results.files import media_shown
from sidecar.features.results.sources import source_of_failure
from sidecar.pipeline.call import Call, Request, Result, Unfinished
from sidecar.pipeline.caller import Caller

log = logging.getLogger(__name__)


def call_from(message: pb.Call, params: JsonObject, caller: Caller, started: float) -> Call:
    request = Request(
        message.capability,
        params,
        message.run_id,
        dict(message.context) if message.context else {},
        message.timeout_ms / 1000,
        message.idempotency_key,
        message.repeat,
        message.max_tokens,
        message.full,
        message.user_token,
        message.only_if_query,
        message.lineage if message.HasField("lineage") else None,
        message.derived_key,
        brief=message.brief,
        run_budget=message.run_budget,
        credentials=dict(message.credentials) if message.credentials else {},
        user_request=message.user_request,
        can_confirm=message.can_confirm,
        decision=message.decision,
    )
    return Call(request, message.traceparent, caller, started=started)


def outcome_of(call_id: int, call: Call, answer: Result | Failure, max_bytes: int) -> pb.Outcome:
    outcome = pb.Outcome(
        id=call_id,
        status=STATUSES[answer.status],
        trace_id=call.trace_id,
        cost_micros=call.cost,
        latency_us=int((time.monotonic() - call.started) * 1e6),
    )
    if call.plan:
        outcome.kind = call.plan.capability.kind
    if call.brings_untrusted:
        outcome.untrusted = True
    if call.action.is_replayed:
        outcome.replayed = True
    if call.confirmations and _stops_for_user(call, answer):
        outcome.confirmations.extend(_that_fit(call.confirmations, max_bytes))
    for capability, result, seconds, _ in call.attempts:
        outcome.attempts.add(capability=capability, result=result, latency_us=int(seconds * 1e6))
    if isinstance(answer, Failure):
        outcome.summary, outcome.source = answer.message, source_of_failure(call)
        outcome.error.CopyFrom(error_of(answer))
        outcome.next_steps.extend(call.next_steps)
        if answer.data is not None:
            outcome.data_json = exact_json.dumps(answer.data)
            outcome.truncated, outcome.ref = bool(answer.ref), answer.ref
        return outcome
    data = answer.delivered()
    if len(data) > max_bytes:
        return outcome_of(call_id, call, _too_large(call, len(data), max_bytes), max_bytes)
    outcome.data_json = data  # type: ignore[assignment]  # protobuf takes UTF-8, which saves decoding it
    outcome.source = answer.source
    if answer.summary or answer.truncated or answer.ref:
        outcome.summary, outcome.truncated, outcome.ref = answer.summary, answer.truncated, answer.ref
    if answer.next_steps:
        outcome.next_steps.extend(answer.next_steps)
    if answer.media:
        outcome.media.extend(media_shown(answer.media, data, max_bytes - len(data)))
    return outcome


def _stops_for_user(call: Call, answer: Result | Failure) -> bool:
    """A call that ended some other way, such as by a later fallback, must not be sent again for a question's sake."""
    if isinstance(answer, Failure):
        return answer.code == Code.APPROVAL_REQUIRED
    return isinstance(answer, Unfinished) or call.request.capability == DRY_RUN


def _that_fit(confirmations: tuple[pb.Confirmation, ...], max_bytes: int) -> list[pb.Confirmation]:
    """None is ever cut. Those left out come with the next outcome."""
    sizes = accumulate(each.ByteSize() for each in confirmations)
    return [each for each, size in zip(confirmations, sizes, strict=True) if size <= max_bytes]


def _too_large(call: Call, size: int, max_bytes: int) -> Failure:
    """gRPC would end the client's whole stream over one message that is too large for it."""
    message = f"The result is {size:,} bytes, and this client takes {max_bytes:,}."
    if call.plan and call.plan.capability.is_action:
        return Failure(Code.TOO_LARGE, f"The action took effect. {message}", "Do not repeat it.", effect=Effect.APPLIED)
    return Failure(Code.TOO_LARGE, message, "Ask for less, or call without `full` and page with reach.fetch.")


async def answer_request(resolver: Resolver, request: pb.ResolveRequest) -> pb.ResolveResponse:
    try:
        asker = Request(
            "", {}, request.run_id, dict(request.context), user_token=request.user_token, lineage=request.lineage
        )
        found = await resolver.find(Question.from_message(request), Call(asker))
        return found.resolution.to_message(request.id)
    except Failure as failure:
        return pb.ResolveResponse(id=request.id, error=error_of(failure))
    except Exception:
        log.exception("A Resolve crashed")
        crash = Failure(Code.UNAVAILABLE, "The sidecar hit an internal error.", "Tell the operator.")
        return pb.ResolveResponse(id=request.id, error=error_of(crash))
