"""Which events an agent may see of a subscription, and how much of each.

`Callbacks` reads those by which an upstream reports on a long job.
"""

import time
from collections.abc import Awaitable, Callable

from agent_reach.common import exact_json
from agent_reach.common.built_ins import MESSAGES
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.events import wanted_by
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1 import events_pb2
from agent_reach.v1 import events_pb2 as pb
from agent_reach.v1.events_pb2_grpc import EventsStub
from sidecar.features.results.sources import producer_of, source_now
from sidecar.link.link import RPC_TIMEOUT, Link
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import Plan, Superseded, admitted_params
from sidecar.pipeline.runner import DEFAULT_TIMEOUT, check_sizes
from sidecar.pipeline.table import Table
from sidecar.pipeline.users import Users

MAX_FILTER_VALUES = 1000

CLOCK_MARGIN = 60.0  # between the sidecar that submitted a job and the one that waits for it

# The rest of a message routes the reply. Redacted, a context would make one end user of all.
_MESSAGE_CONTENT = ("task", "payload", "source")


class EventFilters:
    def __init__(
        self,
        link: Link,
        table: Table,
        users: Users,
        notices: Notices,
        judge: Callable[[Plan, Call, JsonObject], Awaitable[None]],
        scan: Callable[[Plan, Call, Json], Awaitable[Json]],
    ) -> None:
        self.link, self.table, self.users, self._notices = link, table, users, notices
        self._judge, self._scan = judge, scan

    async def admit(self, call: Call) -> "EventFilter":
        """Raises `Failure` if the subscription is not allowed."""
        while True:
            if call.parent is None:
                await self.users.identify(call)
            try:
                event_filter = EventFilter(self.link, self.table, self._notices, call)
                await self.judge(event_filter.plan, call)
                return event_filter
            except Superseded:
                await self.table.settled(DEFAULT_TIMEOUT)

    async def judge(self, plan: Plan, call: Call) -> None:
        """Raises `Failure` unless the subscription's preconditions hold just now."""
        if plan.preconditions:
            await self._judge(plan, _renewed(call), call.params)

    async def scanned(self, plan: Plan, call: Call, data: bytes) -> bytes:
        """An allowed event, less what its outside detectors find. Raises `Failure` if one fails."""
        if not ((redact := plan.capability.result.redact) and redact.detect_with):
            return data
        event = exact_json.loads(data)
        if plan.name != MESSAGES:
            return exact_json.encode(await self._scan(plan, _renewed(call), event))
        content = {key: event[key] for key in _MESSAGE_CONTENT if key in event}
        return exact_json.encode(event | await self._scan(plan, _renewed(call), content))


def _renewed(call: Call) -> Call:
    """A stream has no deadline, but each query that is made for it needs one, and it must not gather their attempts."""
    call.deadline, call.attempts = time.monotonic() + DEFAULT_TIMEOUT, []
    return call


class EventFilter:
    """It holds until the plan is superseded. Raises `Failure` if `call` would not be allowed."""

    def __init__(self, link: Link, table: Table, notices: Notices, call: Call) -> None:
        check_sizes(call.request)
        if link.trouble:
            raise link.trouble()
        self.plan = call.plan = table.look_up(call.request.capability, direct=call.is_direct)
        if self.plan.capability.kind != "subscription":
            raise invalid_params(f"{self.plan.name} is not a subscription: call it.")
        if pause := self.plan.standing.pause:
            raise Failure(Code.NOT_ALLOWED, pause.refusal().message, "Its events are kept meanwhile.", retryable=True)
        call.params = admitted_params(self.plan, call.request.params, call.request.context)
        call.admitted, call.catalog_version = True, table.version
        # Under a context, an agent sees only the messages that were sent for that end user.
        scope = {"context": dict(call.request.context)} if self.plan.name == MESSAGES and call.request.context else {}
        self.labels = wanted_by(call.params | scope)
        if sum(map(len, self.labels)) > MAX_FILTER_VALUES:
            raise Failure(Code.TOO_LARGE, f"A subscription filters by at most {MAX_FILTER_VALUES:,} values.")
        self.wanted = [events_pb2.Labels(any_of=labels) for labels in self.labels]
        self._filter, self._notices = OutputFilter(self.plan.capability), notices

    async def allowed(self, data: bytes) -> bytes:
        """Raises `Failure` if the event has not the declared shape."""
        if self._filter.passes_everything:
            return data
        try:
            return await offload_if_large(len(data), lambda: exact_json.encode(self._filtered(exact_json.loads(data))))
        except Failure as drift:
            self._notices.post("drift", self.plan.name, drift.message)
            raise

    def _filtered(self, event: Json) -> Json:
        if self.plan.name != MESSAGES:
            return self._filter.result(event)
        return event | {key: self._filter.result(event[key]) for key in _MESSAGE_CONTENT if key in event}


class Callbacks:
    def __init__(self, link: Link, filters: EventFilters) -> None:
        self._link, self._filters, self._stub = link, filters, EventsStub(link.channel)

    async def after(self, cursor: str, call: Call, since: float, timeout: float) -> tuple[list[Result | Failure], str]:
        """The next events that `call` would subscribe to from the time `since`, and the cursor. Raises `Failure`.

        They are only looked at, so one that came before the waiting began is found, and so is one that was found
        before. An event that breaks its schema is a `Failure` in its place.
        """
        event_filter = await self._filters.admit(call)
        lookback = int(max(time.time() - since + CLOCK_MARGIN, 0) * 1000)
        search = pb.EventSearch(
            capability=call.request.capability, wanted=event_filter.wanted, after=cursor, lookback_ms=lookback
        )
        found = await self._link.call(self._stub.Search, search, min(timeout, RPC_TIMEOUT))
        return [await _state(event_filter, event.data) for event in found.events], found.cursor


async def _state(event_filter: EventFilter, event: bytes) -> Result | Failure:
    try:
        return Result(
            exact_json.loads(await event_filter.allowed(event)), source=source_now(producer_of(event_filter.plan))
        )
    except Failure as drift:
        return drift
