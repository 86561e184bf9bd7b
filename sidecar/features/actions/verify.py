"""Settles an unknown outcome by the capability's `verify` query.

Seeing the effect is proof at any time. Not seeing it is proof only if the query began after the declared delay.
"""

import asyncio
import contextlib

from agent_reach.catalog.actions import VerifySpec
from agent_reach.catalog.expressions import Condition
from agent_reach.common.background import Background
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.policy.conditions import Doubt, first_unmet
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.templates import compile_value, scope_of
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from sidecar.features.actions import stored
from sidecar.features.results.refs import policy_hash_of
from sidecar.features.results.sources import source_now
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

TURN = 0.8  # of the time that the call has left
FIRST_LOOK = 5.0
LOOKS = 5
MAX_FOLLOWED = 1000  # for one capability; any more wait for a retry or an operator


class Verifier:
    def __init__(self, link: Link, runner: Runner, background: Background, plan: Plan, spec: VerifySpec) -> None:
        self._link, self._runner, self._background = link, runner, background
        self._stub, self._spec = ActionsStub(link.channel), spec
        self._params = compile_value(spec.params)
        self._filter, self._policy_hash = OutputFilter(plan.capability), policy_hash_of(plan)
        self._followed = 0

    async def look(self, call: Call, key: str, age: float, timeout: float) -> Result | Effect:
        """The action's result if it took effect, and otherwise `NONE` or `UNKNOWN`. It has been unknown for `age`."""
        spec = self._spec
        try:
            params = self._params(scope_of(call.params, call.request.context, idempotency_key=key))
            query = call.child(spec.capability, params, timeout=max(timeout, 0.001), fresh=True)
            seen = await self._runner.nested(query)
        except Failure:
            return Effect.UNKNOWN
        facts = {
            "params": call.params,
            "context": dict(call.request.context),
            "idempotency_key": key,
            "result": seen.data,
        }
        if _proves(spec.applied_when, facts):
            summary = f"No reply came, but {spec.capability} shows that the action took effect."
            result = Result(None, summary=summary, source=source_now(spec.capability))
            with contextlib.suppress(ValueError, Failure):
                result.data = self._filter.result(spec.extract.search(facts)) if spec.extract else None
            return result
        is_due = spec.after is not None and age >= spec.after.seconds
        absent = is_due and not seen.degraded and spec.absent_when and _proves(spec.absent_when, facts)
        return Effect.NONE if absent else Effect.UNKNOWN

    async def conclude(self, call: Call, held: pb.HeldAction, timeout: float) -> bool:
        """Whether the query settled the claim."""
        found = await self.look(call, held.idempotency_key, held.age_ms / 1000, timeout)
        if found is Effect.UNKNOWN:
            return False
        conclusion = pb.Conclusion(id=held.id, token=held.token, note=self._spec.capability)
        if isinstance(found, Result):
            conclusion.applied, conclusion.outcome = True, stored.pack(found, self._policy_hash, call.end_user)
        try:
            await self._link.call(self._stub.Conclude, conclusion)
        except Failure:
            return False
        return True

    def follow(self, call: Call, action: pb.ActionId) -> None:
        """Goes on looking after the call has been answered."""
        if self._followed < MAX_FOLLOWED:
            self._followed += 1
            self._background.spawn(self._follow(call, action))

    async def _follow(self, call: Call, action: pb.ActionId) -> None:
        try:
            for look in range(LOOKS):
                await asyncio.sleep((self._spec.after.seconds if self._spec.after else FIRST_LOOK) * 2**look)
                with contextlib.suppress(Failure):
                    held = await self._link.call(self._stub.Inspect, action)
                    if held.state != "unknown" or not held.identical or await self.conclude(call, held, timeout=15):
                        return
        finally:
            self._followed -= 1


def _proves(condition: Condition, facts: JsonObject) -> bool:
    try:
        return first_unmet(condition, facts) is None
    except Doubt:
        return False
