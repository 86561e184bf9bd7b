"""The pipeline's innermost step: one attempt through the connector, and the verdict on its reply."""

import time
from collections.abc import Awaitable, Callable

from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.connectors.base import Attempt
from agent_reach.connectors.credentials import fingerprint
from agent_reach.connectors.registry import mapped, prepare_request
from agent_reach.core.policy.end_users import user_id_of
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply
from sidecar.pipeline.call import AttemptNote, Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan

LATE_REPLY_GRACE = 60.0  # how long past its deadline an action's reply is still waited for
_DEADLINE_FIRST = 0.05  # so that a query that runs out of time is reported as that, not as a broken connection
_ACCEPTED = "The upstream has accepted this, but has not said that it is finished."


def exchange(plan: Plan, relay: Callable[[Call, Attempt], Awaitable[Reply | Unfinished]] | None = None) -> Handler:
    """`relay` sends in the connector's place, for a capability that another agent provides."""
    upstream = plan.upstream
    if upstream is None:
        raise ValueError("its connector is missing")
    send = mapped(plan.capability, prepare_request(upstream.connector, plan.capability))
    classifier = ResponseClassifier(upstream.name, plan.capability.response)
    grants_link = plan.policy.link_check(plan.capability.request.get("url"))
    is_action = plan.capability.is_action
    overtime = LATE_REPLY_GRACE if is_action else _DEADLINE_FIRST

    async def handle(call: Call) -> Result:
        plan.standing.check()  # again, as the call may have waited since it was admitted
        started = time.monotonic()
        if started >= call.deadline:  # an action outlives its deadline to hear a reply, never to send again
            raise Failure(Code.DEADLINE_EXCEEDED, "No time was left to send it.", "Allow more time.", retryable=True)
        timeout = call.attempt_timeout or call.deadline - started + overtime
        credential = call.credential or upstream.credential()
        attempt = Attempt(call.scope(), timeout, credential, call.upstream_key, call.traceparent, call.link)
        if grants_link:
            attempt.grants_link = grants_link
        if credential:
            attempt.recent_credentials = upstream.delivered.recent
            if upstream.delivered.per_user:
                attempt.credential_owner = user_id_of(call.end_user) or fingerprint(credential.secret)
        if is_action:
            call.send_action()
        else:
            call.check_wanted()
        verdict, effect = "no answer in time", Effect.UNKNOWN
        upstream.attempts_running += 1
        try:
            reply = await (relay(call, attempt) if relay else send(attempt))
            if isinstance(reply, Unfinished):
                verdict, effect = reply.as_failure().message, Effect.APPLIED
                return reply
            result = Result(classifier.result_of(reply), reply, _ACCEPTED if reply.status == 202 else reply.note)
            verdict, effect = "ok", Effect.APPLIED
            return result
        except Failure as failure:
            effect = failure.effect
            verdict = "" if failure.never_left else failure.message
            raise
        finally:
            upstream.attempts_running -= 1
            if is_action:
                call.action.move(effect)
            if verdict:
                call.attempts.append(AttemptNote(plan.name, verdict, time.monotonic() - started, started))

    return handle
