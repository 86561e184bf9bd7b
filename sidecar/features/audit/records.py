"""Turns a finished call into its audit record. A call that went plainly pays for none of what the others need."""

import time
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import cast

from msgspec.structs import replace

from agent_reach.catalog.results import MAX_KEPT_BYTES, ResultSpec
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Cause, Failure
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.core.audit.capture import Capture
from agent_reach.core.audit.record import CUT, SEQUEL, Record
from agent_reach.core.audit.secrets import SecretValues
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.core.results.redaction import Redaction, finder_of
from agent_reach.replies.reply import Reply
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

MAX_NAME_LENGTH = 256
MAX_CODE_LENGTH = 64
MAX_JSON_LENGTH = 16_384
MAX_TEXT_LENGTH = 4000
MAX_ATTEMPTS = 50

_BY_NAME_ONLY = SecretParams()
_NO_ECHOES = SecretValues(())
_UNSCANNED_TEXT = Redaction([("text",)], ())

MAX_REPLIES = 3  # the last ones


def record_of(call: Call, answer: Result | Failure) -> Record:
    seconds, plan, request = time.monotonic() - call.started, call.plan, call.request
    masked = _secrets(call).masked(call.params)
    personal = _personal_data_in(call) if call.secret_names.personal or request.guard else None
    masked = personal.apply(masked) if personal else masked
    params, changed = _bounded(masked), request.params != call.params
    context = _bounded(call.secret_names.context.masked(dict(request.context))) if request.context else ""
    has_secrets = call.secrets or MASK in params or CUT in params or MASK in context or CUT in context
    echoes = echoes_of(call) if has_secrets or call.parent or changed else None
    if echoes and (call.parent or call.secrets or MASK in context):
        params = _bounded(echoes.hide_in(masked))
    record = Record(
        int((time.time() - seconds) * 1e6),
        request.run_id[:MAX_NAME_LENGTH],
        request.capability[:MAX_NAME_LENGTH],
        answer.status,
        answer.code[:MAX_CODE_LENGTH] if isinstance(answer, Failure) else "",
        call.cost,
        int(seconds * 1e6),
        call.trace_id,
        params,
        context,
        "",
        call.id,
        call.parent_id,
    )
    record.catalog_version, record.tokens_saved = call.catalog_version, call.tokens_saved
    if call.parent:
        record.nested = 1
    if plan:
        _note_result(record, call, plan, answer, echoes)
    said = _said(answer) if isinstance(answer, Failure) or answer.summary or answer.ref or answer.next_steps else {}
    _note_attempts(record, call, said)
    if plan and plan.capability.mapping and record.attempts:
        said |= _mapped(plan, echoes.hide_in(masked) if echoes else masked)
    brief = request.brief and isinstance(answer, Result) and answer.truncated  # for a replay to trim it alike
    if request.full or request.max_tokens or call.approvals or call.held or brief:
        asked = {
            "full": request.full,
            "max_tokens": request.max_tokens,
            "approved": bool(call.approvals),
            "held": call.held,
            "brief": brief,
        }
        said |= {key: value for key, value in asked.items() if value}
    if changed:
        said["given"] = _secrets(call).masked(request.params)
    said = _impersonal(said, personal, request.guard) if personal or request.guard else said
    if said:
        said = _tidied(said, echoes or _NO_ECHOES)
    if call.action.is_replayed:
        said["replayed"] = True
    if said or call.notes:
        notes = cast(JsonObject, call.notes)
        record.details = exact_json.dumps((echoes.hide_in(notes) if echoes and not plan else notes) | said)
    if call.replies:
        record.replies = exact_json.dumps(call.replies)
    record.nested_micros = call.nested_cost
    if call.sequel:
        record.kind = SEQUEL
    return record


def whole_params(call: Call) -> str:
    """The parameters as JSON, masked as in the call's record, and never cut."""
    masked = _secrets(call).masked(call.params)
    hides_echoes = call.parent or call.secrets or any(call.secret_names.context.values_in(dict(call.request.context)))
    return exact_json.dumps(echoes_of(call).hide_in(masked) if hides_echoes else masked)


def _personal_data_in(call: Call) -> Redaction | None:
    """What `redact.detect` masks in a call's parameters. A call that is made for another may be handed that one's."""
    if call.request.guard == "detector":
        return _UNSCANNED_TEXT
    if call.plan is None or (call.plan.built_in and call.parent is None):  # it may be about any capability
        return _masking(call.secret_names.personal)
    kinds: set[str] = set()
    each: Call | None = call
    while each:
        kinds.update(redact.detect if each.plan and (redact := each.plan.capability.result.redact) else ())
        each = each.parent
    return _masking(frozenset(kinds))


def _impersonal(said: JsonObject, personal: Redaction | None, guard: str) -> JsonObject:
    if guard == "detector":  # its error may quote the text
        return {"guard": guard}
    return {**(personal.apply(said) if personal else said), **({"guard": guard} if guard else {})}


@cache
def _masking(kinds: frozenset[str]) -> Redaction | None:
    return Redaction((), (), find=finder_of(kinds), mark=MASK) if kinds else None


def echoes_of(call: Call) -> SecretValues:
    return SecretValues(secrets_of(call))


def secrets_of(call: Call) -> list[str]:
    """A step may be handed its parent's secret under any name."""
    values = list(call.secret_names.context.values_in(dict(call.request.context)))
    each: Call | None = call
    while each:
        values += _secrets(each).values_in(
            each.request.params if each.request.params is each.params else [each.request.params, each.params]
        )
        values += each.secrets
        each = each.parent
    return values


def secrets_in(plan: Plan | None, result: Json, known: Iterable[str]) -> list[str]:
    """Those of a result, which a later step or an undo may be handed under any name, with those already known."""
    return list({*known, *(capture_of(plan).secrets if plan else _BY_NAME_ONLY).values_in(result)})


def capture_of(plan: Plan) -> Capture:
    if plan.capture is None:  # made on first use, so that a large catalog loads no slower
        plan.capture = Capture(plan.capability, plan.grants)
    return plan.capture


def _secrets(call: Call) -> SecretParams:
    if call.plan is None:
        return call.secret_names.params
    secrets = call.plan.parameters.secrets
    return secrets if call.admitted else secrets.unchecked


def _note_result(record: Record, call: Call, plan: Plan, answer: Result | Failure, echoes: SecretValues | None) -> None:
    capture = capture_of(plan)
    record.kind, record.recipe = plan.capability.kind, capture.recipe
    if call.admitted:
        record.grants = capture.grants
    # A query for code was shown to no model, and can be large.
    if call.request.guard == "detector":  # its answer may quote what it found
        return
    if answer.data is None or (call.request.full and not call.parent and not capture.even_for_code):
        return
    result = exact_json.encode(answer.data) if isinstance(answer, Failure) else answer.delivered()
    for_model = bool(call.request.run_id) and not (call.request.full or call.parent)
    record.shown, record.shown_bytes = capture.shown(result, echoes, for_model), len(result)


def _note_attempts(record: Record, call: Call, said: JsonObject) -> None:
    own = call.attempts
    if len(own) != 1 or own[0].capability != call.request.capability:  # a nested call's are in its own record
        own = [note for note in own if note.capability == call.request.capability]
        if not own:
            return
    first = own[0]
    record.attempts, record.wait_us = len(own), max(0, int((first.started - call.started) * 1e6))
    if len(own) == 1 and first.result == "ok":
        record.upstream_us = int(first.seconds * 1e6)
        return
    record.upstream_us = int(sum(note.seconds for note in own) * 1e6)
    said["attempts"] = [
        [int((note.started - call.started) * 1e6), int(note.seconds * 1e6), note.result] for note in own[-MAX_ATTEMPTS:]
    ]


def _mapped(plan: Plan, masked: JsonObject) -> JsonObject:
    mapped = capture_of(plan).mapped(masked)
    return {"mapped": mapped} if mapped else {}


def _said(answer: Result | Failure) -> JsonObject:
    """What the caller was told besides the result."""
    said: JsonObject
    if isinstance(answer, Failure):
        said = {"message": answer.message, "suggestion": answer.suggestion}
        # The upstream is in good order, and has said no to this request: "not found", for example.
        said["declined"] = answer.reply is not None and answer.cause is Cause.PERMANENT
    else:
        said = {"summary": answer.summary, "next_steps": "; ".join(answer.next_steps), "truncated": answer.truncated}
    return {key: value for key, value in said.items() if value}


def _tidied(said: JsonObject, echoes: SecretValues) -> JsonObject:
    """Masked, and only then cut, so that no half of a secret is left."""
    for key, value in said.items():
        if key == "attempts":
            said[key] = [[start, length, echoes.hide(result)[:500]] for start, length, result in value]
        elif key in ("given", "mapped"):
            said[key] = exact_json.loads(_bounded(echoes.hide_in(value) if echoes else value))
        elif isinstance(value, str):
            said[key] = echoes.hide(value)[:MAX_TEXT_LENGTH]
    return said


def _bounded(members: JsonObject) -> str:
    """As JSON. If that is too long, the first members are kept, each cut short."""
    text = exact_json.dumps(members)
    if len(text) <= MAX_JSON_LENGTH:
        return text
    kept = {key[:100]: _shortened(value) for key, value in islice(members.items(), 50)}
    return exact_json.dumps({**kept, CUT: len(text)})


def _shortened(value: Json) -> Json:
    text = exact_json.preview(value, 200)
    return text if text.endswith("…") else value  # which whole JSON never does


def keep_replies(plan: Plan, inner: Handler) -> Handler:
    """A kept reply has passed no allowlist, but it is redacted and masked."""
    capability = plan.capability
    if not capability.audit.raw_replies or (capability.result.redact and capability.result.redact.detect_with):
        return inner
    redaction = OutputFilter(replace(capability, output=None, result=ResultSpec(redact=capability.result.redact)))

    def keep(call: Call, reply: Reply | None) -> None:
        if reply is None or call.request.guard == "detector":
            return
        if (size := len(exact_json.encode(reply.body))) > MAX_KEPT_BYTES:
            kept = {CUT: size}
        else:
            body, echoes = capture_of(plan).secrets.masked(redaction.result(reply.body)), echoes_of(call)
            kept = {"body": echoes.hide_in(body) if echoes else body}
        call.replies = (*call.replies, {"status": reply.status, **kept})[-MAX_REPLIES:]

    async def handle(call: Call) -> Result:
        try:
            result = await inner(call)
        except Failure as failure:
            keep(call, failure.reply)
            raise
        keep(call, result.reply)
        return result

    return handle
