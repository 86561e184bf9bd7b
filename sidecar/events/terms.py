"""Which events an agent may see of a subscription, and how much of each."""

from agent_reach.common import exact_json
from agent_reach.common.built_ins import MESSAGES
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.events import wanted_by
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1 import events_pb2
from sidecar.core import Core
from sidecar.pipeline.admission import admitted_params
from sidecar.pipeline.call import Call
from sidecar.pipeline.runner import check_sizes

MAX_FILTER_VALUES = 1000


class Terms:
    """They hold until the plan is superseded. Raises `Failure` if `call` would not be allowed."""

    def __init__(self, core: Core, call: Call) -> None:
        check_sizes(call.request)
        if core.link.trouble:
            raise core.link.trouble()
        self.plan = call.plan = core.table.look_up(call.request.capability, direct=call.parent is None)
        if self.plan.capability.kind != "subscription":
            raise invalid_params(f"{self.plan.name} is not a subscription: call it.")
        if pause := self.plan.standing.pause:
            raise Failure(Code.NOT_ALLOWED, pause.refusal().message, "Its events are kept meanwhile.", retryable=True)
        call.params = admitted_params(self.plan, call.request.params, call.request.context)
        call.admitted, call.catalog_version = True, core.table.version
        # Under a context, an agent sees only the messages that were sent for that end user.
        scope = {"context": dict(call.request.context)} if self.plan.name == MESSAGES and call.request.context else {}
        self.labels = wanted_by(call.params | scope)
        if sum(map(len, self.labels)) > MAX_FILTER_VALUES:
            raise Failure(Code.TOO_LARGE, f"A subscription filters by at most {MAX_FILTER_VALUES:,} values.")
        self.wanted = [events_pb2.Labels(any_of=labels) for labels in self.labels]
        self._screen, self._notices = OutputFilter(self.plan.capability), core.notices

    async def allowed(self, data: bytes) -> bytes:
        """Raises `Failure` if the event has not the declared shape."""
        if self._screen.passes_everything:
            return data
        try:
            return await offload_if_large(
                len(data), lambda: exact_json.encode(self._screen.result(exact_json.loads(data)))
            )
        except Failure as drift:
            self._notices.post("drift", self.plan.name, drift.message)
            raise
