"""What the pipeline needs in order to reach other agents."""

from collections.abc import Awaitable, Callable

import msgspec

from agent_reach.connectors.base import Attempt
from agent_reach.core.providers import provider_of
from agent_reach.replies.reply import Reply
from sidecar.features.handles import Handles
from sidecar.features.providers.functions import Functions
from sidecar.features.providers.peers import Peers
from sidecar.features.providers.tasks import Tasks, task_of
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table
from sidecar.pipeline.upstreams import Upstreams

FAULT = "provider"


class Providers:
    def __init__(self, link: Link, table: Table, upstreams: Upstreams, handles: Handles) -> None:
        self._functions, self._tasks = Functions(link), Tasks(link, table, handles)
        self._upstreams = upstreams
        self._unreachable: set[str] = set()
        self.stage = self._tasks.stage
        self.built_ins = [self._tasks.built_in, *Peers(link, handles).built_ins]
        link.on("providers", self._receive)
        table.listeners.append(self._mark)

    def relay_for(self, plan: Plan) -> Callable[[Call, Attempt], Awaitable[Reply | Unfinished]] | None:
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
