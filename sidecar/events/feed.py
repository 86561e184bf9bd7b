"""One `Subscribe` stream.

- No more events are taken than the subscriber's window has room for, so a slow one leaves them in Redis.
- Large events are held only under a reservation, so streams that are not read keep a bounded amount in memory.
- The terms are checked before each write. A catalog change that still allows the same events does not end the stream.
- When the subscriber breaks off or runs out of time, only its oldest unacknowledged event counts as failed.
"""

import asyncio
import copy
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import accumulate

from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.common.failure import Code, Failure, shutting_down, unavailable
from agent_reach.core.limits.memory import ENCODINGS, SMALL_CALL_BYTES, Hold
from agent_reach.v1 import events_pb2
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.core import Core
from sidecar.events.reader import Reader
from sidecar.events.terms import Terms
from sidecar.events.window import MAX_WINDOW, Window
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import Superseded
from sidecar.pipeline.runner import DEFAULT_TIMEOUT
from sidecar.results.gating import Gating
from sidecar.results.sources import producer_of, source_now

DEFAULT_CONSUMER = "default"


async def admitted(core: Core, call: Call) -> Terms:
    while True:
        try:
            return Terms(core, call)
        except Superseded:
            await core.table.settled(DEFAULT_TIMEOUT)


class Feed:
    def __init__(self, core: Core, gating: Gating, call: Call, terms: Terms, opening: pb.SubscribeRequest) -> None:
        self.delivered = 0
        self.reader = Reader(core.link, call, terms, opening.consumer or DEFAULT_CONSUMER, opening.from_now)
        self._core, self._gating, self._call, self._terms = core, gating, call, terms
        self._batched = opening.batched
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
        self._core.table.listeners.append(self._policy_changed.set)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except BaseException as error:
            if not isinstance(error, Failure):
                self._fail_oldest("The stream broke before it was acknowledged.")
            raise
        finally:
            self._core.table.listeners.remove(self._policy_changed.set)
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
            hold = Hold(budget=self._core.memory.events)
            try:
                await self._write(await self._take(hold), write)
            finally:
                hold.release()

    async def _take(self, hold: Hold) -> list[events_pb2.StoredEvent]:
        """As many events as there is memory for. The rest stay in Redis, and are taken again."""
        while taken := list(await self.reader.take(self._window.size - len(self._unacknowledged))):
            given, self._given = self._given, set()
            taken = [each for each in taken if each.cursor not in given]
            sizes = list(accumulate(each.ByteSize() for each in taken))
            small = bisect_right(sizes, SMALL_CALL_BYTES)
            if small == len(taken) or hold.shared or hold.overdrawn or hold.budget.take(hold, ENCODINGS * sizes[-1]):
                break
            self.reader.put_back()
            taken = copy.deepcopy(taken[:small])  # a part of a message keeps all of it in memory
            self._given = given | {each.cursor for each in taken}
            if taken:
                break
            await hold.reserve(ENCODINGS * sizes[-1])
        return taken

    async def _write(self, taken: list[events_pb2.StoredEvent], write: Callable[[pb.Event], Awaitable[None]]) -> None:
        for group in [taken] if self._batched else ([each] for each in taken):
            if events := await self._allowed(group):
                self._unacknowledged |= dict.fromkeys(event.cursor for event in events)
                self.delivered += len(events)
                events[0].following.extend(events[1:])
                await write(events[0])

    async def _allowed(self, taken: Sequence[events_pb2.StoredEvent]) -> list[pb.Event]:
        terms, events = await self._current_terms(), []
        for tell in self._core.on_invalidating_event if taken and terms.plan.capability.events.invalidates else ():
            tell()
        for stored in taken:
            if stored.cursor in self._unacknowledged:  # given again, after this sidecar was taken for dead
                continue
            try:
                data = (await terms.allowed(stored.data)).decode()
            except Failure as drift:
                self.reader.fail(stored.cursor, drift.message, final=True)
                continue
            events.append(pb.Event(cursor=stored.cursor, data_json=data, gap=stored.gap, failures=stored.failures))
            if self._call.request.max_tokens:
                await self._gate(events[-1], terms)
        return events

    async def _gate(self, event: pb.Event, terms: Terms) -> None:
        async def whole(call: Call) -> Result:
            return Result(exact_json.loads(event.data_json), source=source_now(producer_of(terms.plan)))

        self._call.deadline = time.monotonic() + DEFAULT_TIMEOUT
        result = await self._gating.stage(terms.plan, whole)(self._call)
        event.data_json = result.delivered().decode()
        event.truncated, event.ref, event.summary = result.truncated, result.ref, result.summary

    async def _current_terms(self) -> Terms:
        standing = self._terms.plan.standing
        if standing.superseded or standing.pause or self._core.link.trouble:
            terms = await admitted(self._core, self._call)
            if terms.labels != self._terms.labels:
                raise unavailable("The catalog has changed which events these parameters choose.")
            self._terms = terms
        return self._terms

    async def _watch(self) -> None:
        oldest, since = None, 0.0
        while True:
            await wait_for_event(self._policy_changed, 0.5)
            limit = (await self._current_terms()).plan.capability.events.ack_within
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
