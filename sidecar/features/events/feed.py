"""One `Subscribe` stream.

- No more events are taken than the subscriber's window has room for, so a slow one leaves them in Redis.
- Large events are held only under a reservation, so streams that are not read keep a bounded amount in memory.
- The filter and the end user's token are checked before each write, and while nothing is written. A catalog change
  that still allows the same events does not end the stream.
- When the subscriber breaks off or runs out of time, only its oldest unacknowledged event counts as failed.
"""

import asyncio
import copy
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.common.failure import Code, Failure, shutting_down, unavailable
from agent_reach.runtime.memory import ENCODINGS, SMALL_CALL_BYTES, MemoryPool, Reservation
from agent_reach.v1 import events_pb2
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.events.filters import EventFilter, EventFilters
from sidecar.features.events.reader import Reader
from sidecar.features.results.files import Files
from sidecar.features.results.gating import Gating
from sidecar.features.results.sources import producer_of, source_now
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import DEFAULT_TIMEOUT

DEFAULT_WINDOW, MAX_WINDOW = 32, 1024
WORK_AHEAD = 0.1  # seconds

DEFAULT_CONSUMER = "default"


class Window:
    """The subscriber's choice or, until it makes one, what it lately acknowledged in `WORK_AHEAD`.

    So a quick one is fetched for in large batches, and a slow replica hoards little.
    """

    def __init__(self, chosen: int, now: float) -> None:
        self.size, self._chosen = DEFAULT_WINDOW, 0
        self._since, self._acknowledged = now, 0
        self.update(chosen, 0, now)

    def update(self, chosen: int, acknowledged: int, now: float) -> None:
        self._chosen = chosen or self._chosen
        self._acknowledged += acknowledged
        if self._chosen:
            self.size = min(self._chosen, MAX_WINDOW)
        elif (elapsed := now - self._since) >= WORK_AHEAD:
            self.size = min(max(round(self._acknowledged * WORK_AHEAD / elapsed), DEFAULT_WINDOW), MAX_WINDOW)
            self._since, self._acknowledged = now, 0


class Feeds(NamedTuple):
    """What every feed shares."""

    filters: EventFilters
    gating: Gating
    files: Files
    memory: MemoryPool
    on_invalidating: Callable[[], None]  # called before the agent is given an event that makes cached results stale
    on_receiving: Callable[[Plan, str, Mapping[str, str], Sequence[pb.Event]], Awaitable[None]]  # with run and context


class Feed:
    def __init__(self, feeds: Feeds, call: Call, event_filter: EventFilter, opening: pb.SubscribeRequest) -> None:
        self.delivered = 0
        self._filters, self._gating, self._files, self._memory, self._on_invalidating, self._on_receiving = feeds
        self._link, self._table, self._call, self._event_filter = (
            self._filters.link,
            self._filters.table,
            call,
            event_filter,
        )
        self.reader = Reader(self._link, call, event_filter, opening.consumer or DEFAULT_CONSUMER, opening.from_now)
        self._batched, self._run_id = opening.batched, opening.run_id
        self._window = Window(opening.window, time.monotonic())
        self._unacknowledged: dict[str, None] = {}  # oldest first
        self._given: set[str] = set()  # of the events that were put back
        self._room = asyncio.Event()
        self._policy_changed = asyncio.Event()
        # What an earlier stream gave, and the subscriber has dealt with since.
        self.reader.acknowledge(filter(None, [opening.ack, *opening.acks[: 2 * MAX_WINDOW]]))

    async def run(
        self,
        requests: AsyncIterator[pb.SubscribeRequest],
        write: Callable[[pb.Event], Awaitable[None]],
        stopping: asyncio.Event,
    ) -> None:
        """Returns when the subscriber closes. Raises `Failure` for any other end."""
        works = (
            self._read(requests),
            self._deliver(write),
            self._watch(),
            self.reader.keep_settling(),
            _stop(stopping),
        )
        tasks = [asyncio.create_task(work) for work in works]
        self._table.listeners.append(self._policy_changed.set)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except BaseException as error:
            if not isinstance(error, Failure):
                self._fail_oldest("The stream broke before it was acknowledged.")
            raise
        finally:
            self._table.listeners.remove(self._policy_changed.set)
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def _read(self, requests: AsyncIterator[pb.SubscribeRequest]) -> None:
        async for request in requests:
            known = [cursor for cursor in dict.fromkeys([request.ack, *request.acks]) if cursor in self._unacknowledged]
            for cursor in known:
                del self._unacknowledged[cursor]
            self.reader.acknowledge(known)
            if request.failure:
                self._fail_oldest(request.failure)
            if request.close or request.failure:
                return
            self._window.update(request.window, len(known), time.monotonic())
            self._room.set()
        await asyncio.Future()  # one that has half-closed still listens

    async def _deliver(self, write: Callable[[pb.Event], Awaitable[None]]) -> None:
        while True:
            while len(self._unacknowledged) >= self._window.size:
                self._room.clear()
                await self._room.wait()
            reservation = Reservation(pool=self._memory)
            try:
                await self._write(await self._take(reservation), write)
            finally:
                reservation.release()

    async def _take(self, reservation: Reservation) -> list[events_pb2.StoredEvent]:
        """As many events as there is memory for. The rest stay in Redis, and are taken again."""
        while taken := list(await self.reader.take(self._window.size - len(self._unacknowledged))):
            given, self._given = self._given, set()
            taken = [each for each in taken if each.cursor not in given]
            sizes = list(accumulate(each.ByteSize() for each in taken))
            small = bisect_right(sizes, SMALL_CALL_BYTES)
            if (
                small == len(taken)
                or reservation.shared
                or reservation.overdrawn
                or reservation.pool.take(reservation, ENCODINGS * sizes[-1])
            ):
                break
            self.reader.put_back()
            taken = copy.deepcopy(taken[:small])  # a part of a message keeps all of it in memory
            self._given = given | {each.cursor for each in taken}
            if taken:
                break
            await reservation.reserve(ENCODINGS * sizes[-1])
        return taken

    async def _write(self, taken: list[events_pb2.StoredEvent], write: Callable[[pb.Event], Awaitable[None]]) -> None:
        for group in [taken] if self._batched else ([each] for each in taken):
            if events := await self._allowed(group):
                self._unacknowledged |= dict.fromkeys(event.cursor for event in events)
                self.delivered += len(events)
                events[0].following.extend(events[1:])
                await write(events[0])

    async def _allowed(self, taken: Sequence[events_pb2.StoredEvent]) -> list[pb.Event]:
        event_filter, events = await self._current_filter(), []
        await self._filters.judge(event_filter.plan, self._call)
        if taken and event_filter.plan.capability.events.invalidates:
            self._on_invalidating()
        for stored in taken:
            if stored.cursor in self._unacknowledged:  # given again, after this sidecar was taken for dead
                continue
            try:
                allowed = await event_filter.allowed(stored.data)
            except Failure as drift:
                self.reader.fail(stored.cursor, drift.message, final=True)
                continue
            data = (await self._filters.scanned(event_filter.plan, self._call, allowed)).decode()
            events.append(pb.Event(cursor=stored.cursor, data_json=data, gap=stored.gap, failures=stored.failures))
        if events and event_filter.plan.agent.after_untrusted:
            await self._on_receiving(event_filter.plan, self._run_id, self._call.request.context, events)
        for event in events if self._call.request.max_tokens else ():
            await self._gate(event, event_filter)
        return events

    async def _gate(self, event: pb.Event, event_filter: EventFilter) -> None:
        async def whole(call: Call) -> Result:
            return Result(exact_json.loads(event.data_json), source=source_now(producer_of(event_filter.plan)))

        self._call.deadline = time.monotonic() + DEFAULT_TIMEOUT
        plan = event_filter.plan
        result = await self._gating.stage(plan, self._files.stage(plan, whole))(self._call)
        event.data_json = result.delivered().decode()
        event.truncated, event.ref, event.summary = result.truncated, result.ref, result.summary

    async def _current_filter(self) -> EventFilter:
        await self._filters.users.identify(self._call)
        standing = self._event_filter.plan.standing
        if standing.superseded or standing.pause or self._link.trouble:
            event_filter = await self._filters.admit(self._call)
            if event_filter.labels != self._event_filter.labels:
                raise unavailable("The catalog has changed which events these parameters choose.")
            self._event_filter = event_filter
        return self._event_filter

    async def _watch(self) -> None:
        oldest, since = None, 0.0
        while True:
            await wait_for_event(self._policy_changed, 0.5)
            limit = (await self._current_filter()).plan.capability.events.ack_within
            if (now_oldest := next(iter(self._unacknowledged), None)) != oldest:
                oldest, since = now_oldest, time.monotonic()
            elif oldest and time.monotonic() - since > limit.seconds:
                self._fail_oldest(message := f"It was not acknowledged within {limit}.")
                advice = "Subscribe again. To allow more time, raise `events.ack_within`."
                raise Failure(Code.DEADLINE_EXCEEDED, f"{message} Its cursor is {oldest}.", advice, retryable=True)

    def _fail_oldest(self, reason: str) -> None:
        with suppress(StopIteration):
            self.reader.fail(next(iter(self._unacknowledged)), reason)


async def _stop(stopping: asyncio.Event) -> None:
    await stopping.wait()
    raise shutting_down()
