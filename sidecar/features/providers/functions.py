"""Sends one attempt at a function that another process provides."""

from typing import Any

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.providers import result_of
from agent_reach.connectors.base import Attempt
from agent_reach.core.limits.rules import given_budget
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import reserve_to_decode
from agent_reach.v1.provide_pb2 import Answer, Invocation
from agent_reach.v1.relay_pb2_grpc import RelayStub
from sidecar.link.link import Link
from sidecar.pipeline.call import Call


def invocation_of(call: Call, params: JsonObject) -> Invocation:
    """The end user's proof goes only as far as the control plane, which gives the provider a delegation of its own."""
    invocation = Invocation(
        capability=call.request.capability,
        params_json=exact_json.dumps(params),
        run_id=call.request.run_id,
        context=call.request.context,
        traceparent=call.as_parent,
        lineage=call.request.lineage,
        idempotency_key=call.upstream_key,
    )
    invocation.lineage.delegation = call.user.proof if call.user else ""
    if call.request.run_budget:
        invocation.lineage.run_budget_micros = given_budget(call.request.run_budget).micros
    return invocation


class Functions:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._stub: Any = RelayStub(link.channel)

    async def send(self, call: Call, attempt: Attempt) -> Reply:
        invocation = invocation_of(call, call.params)
        invocation.lineage.time_left_ms = max(int(attempt.timeout * 1000), 1)
        answer = Answer(kind=Answer.KIND_UNSENT, message="the control plane is unavailable")
        if self._link.connected:
            try:
                answer = await self._link.call(self._stub.Invoke, invocation, attempt.timeout)
            except Failure as failure:
                answer = Answer(kind=Answer.KIND_LOST, message=failure.message)
        await reserve_to_decode(answer.data_json.encode(), unsolicited=True)
        return Reply(result_of(call.request.capability, answer))
