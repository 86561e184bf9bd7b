"""The `Explainer` service."""

import asyncio

from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.explain import Case
from agent_reach.runtime.tokens import READERS, Identity
from agent_reach.v1 import explain_pb2 as pb
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.registry import Registry
from control_plane.features.untrusted.service import RunHistoryService
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import Refusal, allow


class ExplainService:
    def __init__(
        self, registry: Registry, pauses: Mirror[Pause], counters: Counters, history: RunHistoryService
    ) -> None:
        self._history = history
        self._registry, self._pauses, self._counters = registry, pauses, counters

    @allow(*READERS)
    async def explain(self, request: pb.ExplainRequest, caller: Identity) -> pb.Explanation:
        try:
            pauses = list(self._pauses.values.values())
            version = self._registry.current
            origins = await self._registry.store.origins(version.manifest)
            case = await asyncio.to_thread(Case, version.catalog, request, pauses)
            spent = {key: (await self._counters.totals(key))[0] for key in case.counters()}
            standing = await self._history.standing(case.agent, case.check.question()) if case.check else None
            return await asyncio.to_thread(case.explain, spent, origins, standing)
        except ValueError as error:
            raise Refusal(str(error)) from None
