"""What the pipeline needs in order to reach other agents."""

from collections.abc import Awaitable, Callable

import msgspec

from agent_reach.connectors.base import Attempt
from agent_reach.core.providers import provider_of
from agent_reach.replies.reply import Reply
from sidecar.core import Core
from sidecar.pipeline.call import Call
from sidecar.pipeline.plan import Plan
from sidecar.providers import peers, tasks
from sidecar.providers.functions import Functions
from sidecar.providers.tasks import Tasks, task_of
from sidecar.series.jobs import Jobs

FAULT = "provider"


class Providers:
    def __init__(self, core: Core, jobs: Jobs) -> None:
        self._functions, self._tasks = Functions(core.link), Tasks(core)
        between = peers.Peers(core)
        self._upstreams = core.upstreams
        self._unreachable: set[str] = set()
        self.stage = self._tasks.stage
        self.built_ins = [self._tasks.built_in, *between.built_ins]
        jobs.other_handles |= {tasks.HANDLE: self._tasks.wait, peers.HANDLE: between.wait}
        core.link.on("providers", self._receive)
        core.table.listeners.append(self._mark)

    def relay_for(self, plan: Plan) -> Callable[[Call, Attempt], Awaitable[Reply]] | None:
        if not provider_of(plan.capability):
            return None
        return self._functions.send if task_of(plan) is None else self._tasks.send

    def _receive(self, state: bytes) -> None:
        self._unreachable = msgspec.json.decode(state, type=set[str])
        self._mark()

    def _mark(self) -> None:
        for upstream in self._upstreams.live.values():
            if upstream.name in self._unreachable:
                upstream.faults[FAULT] = "none of its processes is running"
            else:
                upstream.faults.pop(FAULT, None)
