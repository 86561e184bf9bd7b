"""Carries out the rules of `agent_reach.core.actions.duplicates` that need the control plane, and marks each replay."""

from dataclasses import replace

from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.core.actions.duplicates import Key
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from sidecar.features.actions.refusals import key_of_another_user
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

REPLAYED = "This action had already been carried out, and was not sent again."
REPLAYED_FAILURE = "This is the outcome of an earlier call, which was not sent again."
UNHEARD = "Its caller may never have heard so. To do it a second time, call again."


def mark_replays(plan: Plan, inner: Handler) -> Handler:
    """The stage that makes every replayed outcome say that it is one, whatever was made of it on the way out."""
    if not plan.capability.is_action:
        return inner

    async def handle(call: Call) -> Result:
        try:
            result = await inner(call)
        except Failure as failure:
            if call.action.is_replayed:
                failure.message = f"{REPLAYED_FAILURE} {failure.message}"
            raise
        return replace(result, summary=f"{REPLAYED} {result.summary}".rstrip()) if call.action.is_replayed else result

    return handle


def chosen_key_of(call: Call, key: Key) -> str:
    """The key that says which action the caller's code means, if any. A step or a fallback may have its parent's."""
    return call.chosen_key if key.made_up or call.request.derived_key else key.digest


class Marks:
    def __init__(self, link: Link) -> None:
        self._link, self._stub = link, ActionsStub(link.channel)

    async def was_refused_before(self, call: Call, earlier: str) -> bool:
        """Whether the call's key, or else its run, has been shown the `earlier` action's outcome. It now has."""
        call.check_wanted()
        asker = ["key", call.chosen_key] if call.chosen_key else ["run", call.request.run_id]
        mark = pb.ActionMark(name=digest([earlier, *asker]), value=call.id, replacing=call.id)
        return bool((await self._link.retry(self._stub.Mark, mark)).value)

    async def reserve_key(self, capability: str, key: Key, claim: str) -> None:
        """Raises `Failure` if another end user's action went upstream under this key: it would answer for this one."""
        mark = pb.ActionMark(name=digest([capability, key.upstream]), value=claim, replacing=claim)
        while other := (await self._link.retry(self._stub.Mark, mark)).value:
            if other != claim and (await self._link.retry(self._stub.Inspect, pb.ActionId(id=other))).state != "free":
                raise key_of_another_user()
            mark.replacing = other
