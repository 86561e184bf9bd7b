"""The stage that keeps raw replies for the audit record, where a capability asks for that."""

from msgspec.structs import replace

from agent_reach.catalog.results import MAX_KEPT_BYTES, ResultSpec
from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.core.audit.record import CUT
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.replies.reply import Reply
from sidecar.audit.records import capture_of, echoes_of
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

MAX_REPLIES = 3  # the last ones


def keep_replies(plan: Plan, inner: Handler) -> Handler:
    """A kept reply has passed no allowlist, but it is redacted and masked."""
    capability = plan.capability
    if not capability.audit.raw_replies:
        return inner
    redaction = OutputFilter(replace(capability, output=None, result=ResultSpec(redact=capability.result.redact)))

    def keep(call: Call, reply: Reply | None) -> None:
        if reply is None:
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
