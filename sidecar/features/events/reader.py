"""One stream's standing with the control plane. It outlasts any replica: a request that fails is simply repeated."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterable, Sequence

from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.common.failure import Failure
from agent_reach.common.params.secrets import SecretParams
from agent_reach.v1 import events_pb2 as pb
from agent_reach.v1.events_pb2_grpc import EventsStub
from sidecar.features.events.filters import EventFilter
from sidecar.link.link import Link
from sidecar.pipeline.call import Call

HEARTBEAT = 1.0
RETRY_PAUSE = 0.1
ACK_PAUSE = 0.005  # so that a subscriber that acknowledges each event does not cost a request for each
LEAVING_TIMEOUT = 1.5


class Reader:
    def __init__(self, link: Link, call: Call, event_filter: EventFilter, consumer: str, from_now: bool) -> None:
        self._link, self._stub = link, EventsStub(link.channel)
        # Streams that want different events must not share a place, or each would pass over the other's.
        place = exact_json.digest([consumer, dict(call.request.context), event_filter.labels])
        self._reader = pb.Reader(capability=call.request.capability, consumer=place, name=secrets.token_hex(8))
        self._filtering = pb.Reader(wanted=event_filter.wanted)
        self._filtering.MergeFrom(self._reader)
        params, context = (
            event_filter.plan.parameters.secrets.masked(call.params),
            SecretParams().masked(dict(call.request.context)),
        )
        self._about = exact_json.dumps({"consumer": consumer, "params": params, "context": context})
        self._start = "now" if from_now else "oldest"
        self._turn = 0
        self._acks: list[str] = []
        self._failures: list[pb.FailedDelivery] = []
        self._changed = asyncio.Event()

    def acknowledge(self, cursors: Iterable[str]) -> None:
        self._acks += cursors
        self._changed.set()

    def fail(self, cursor: str, reason: str, *, final: bool = False) -> None:
        self._failures.append(pb.FailedDelivery(cursor=cursor, reason=reason, final=final))
        self._changed.set()

    async def join(self) -> None:
        """Raises `Failure`."""
        await self._settle()
        self._start = "resume"

    async def keep_settling(self) -> None:
        while True:
            await wait_for_event(self._changed, HEARTBEAT)
            try:
                await self._settle()
                await asyncio.sleep(ACK_PAUSE)
            except Failure:
                self._changed.set()
                await asyncio.sleep(RETRY_PAUSE)

    async def take(self, count: int) -> Sequence[pb.StoredEvent]:
        """Nothing if none came within about a second."""
        try:
            request = pb.TakeRequest(reader=self._filtering, turn=self._turn, count=count)
            events = (await self._link.call(self._stub.Take, request)).events
        except Failure:
            await asyncio.sleep(RETRY_PAUSE)
            return ()
        self._turn += bool(events)
        return events

    def put_back(self) -> None:
        """Makes the next `take` give the last one's events again."""
        self._turn -= 1

    async def leave(self) -> None:
        with contextlib.suppress(Failure, TimeoutError):  # then the control plane notices the silence
            async with asyncio.timeout(LEAVING_TIMEOUT):
                await self._settle(leave=True)

    async def _settle(self, *, leave: bool = False) -> None:
        request = pb.SettleEventsRequest(
            reader=self._reader,
            start=self._start,
            about_json=self._about,
            acks=self._acks,
            failures=self._failures,
            leave=leave,
        )
        await self._link.call(self._stub.Settle, request)
        del self._acks[: len(request.acks)], self._failures[: len(request.failures)]
