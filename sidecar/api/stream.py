"""A stream whose requests are answered in any order. It also knows which calls were abandoned, and which came late.

It has one writer, because concurrent writes on a gRPC stream lose messages. Requests are not read while many answers
wait to be written, so a client that does not read cannot make the sidecar hold more and more.


The two clocks need not agree. The quickest batch so far shows how far apart they are, and any other was that much late.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

from agent_reach.common.background import Background
from sidecar.pipeline.caller import Caller

RequestT = TypeVar("RequestT")
AnswerT = TypeVar("AnswerT")

LINGER = 0.6  # longer than a receipt waits, as word that a caller has gone can cross its answer

NOTICED = 0.1  # seconds; anything less is the ordinary journey
DRIFT = 0.001  # more than any two clocks part by, in a second


class AnsweringStream(Generic[AnswerT]):
    def __init__(self, work: Background, max_backlog: int) -> None:
        self.ended_early = False
        self.answered_all = True
        self.requests_read = 0
        self._work = work
        self._max_backlog = max_backlog
        self._ready: list[AnswerT] = []
        self._unwritten = 0  # answers that are being worked on, or are ready
        self._reader: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._room = asyncio.Event()

    async def answers(
        self, requests: AsyncIterator[RequestT], jobs_in: Callable[[RequestT], Iterable[Coroutine[Any, Any, AnswerT]]]
    ) -> AsyncGenerator[list[AnswerT], None]:
        """Yields whatever is ready, until the requests have ended and all are answered. Jobs outlive the stream."""
        reader = self._reader = asyncio.create_task(self._read(requests, jobs_in))
        reader.add_done_callback(lambda _: self._wake.set())
        try:
            while self._unwritten or not reader.done():
                await self._wake.wait()
                self._wake.clear()
                if self._ready:
                    ready, self._ready = self._ready, []
                    count = len(ready)  # the writer may empty the list as it goes
                    yield ready
                    self._unwritten -= count
                    self._room.set()
            if not reader.cancelled():
                reader.result()
        finally:
            reader.cancel()

    @property
    def is_held_back(self) -> bool:
        return self._unwritten > self._max_backlog

    def end(self) -> None:
        """Takes no more requests."""
        if self._reader and not self._reader.done():
            self.ended_early = True
            self._reader.cancel()

    async def _read(
        self, requests: AsyncIterator[RequestT], jobs_in: Callable[[RequestT], Iterable[Coroutine[Any, Any, AnswerT]]]
    ) -> None:
        async for request in requests:
            self.requests_read += 1
            for job in jobs_in(request):
                self._unwritten += 1
                self._work.spawn(self._answer(job))
                while self._unwritten > self._max_backlog:
                    self._room.clear()
                    await self._room.wait()

    async def _answer(self, job: Coroutine[Any, Any, AnswerT]) -> None:
        try:
            answer = await job
        except BaseException:
            self._unwritten -= 1
            self.answered_all = False
            raise
        else:
            self._ready.append(answer)
        finally:
            self._wake.set()


class Awaited:
    """The callers of one stream's calls, by the client's ids."""

    def __init__(self) -> None:
        self._callers: dict[int, Caller] = {}

    def add(self, call_id: int, caller: Caller) -> Caller:
        self._callers[call_id] = caller
        return caller

    def answered(self, call_id: int, kind: str) -> None:
        if kind == "action":
            later = asyncio.get_running_loop().call_later  # twice, so that the second wait comes after any stall
            later(LINGER, lambda: later(LINGER, self._callers.pop, call_id, None))
        else:
            self._callers.pop(call_id, None)

    def abandon(self, call_ids: Iterable[int]) -> None:
        for call_id in call_ids:
            if caller := self._callers.get(call_id):
                caller.abandoned = True


class Delays:
    """For one stream."""

    def __init__(self) -> None:
        self._apart, self._measured = math.inf, 0.0

    def of(self, sent: float, now: float) -> float:
        """`sent` is on the client's clock, and zero if it does not say."""
        if not sent:
            return 0.0
        self._apart, self._measured = min(now - sent, self._apart + DRIFT * (now - self._measured)), now
        delay = now - sent - self._apart
        return delay if delay > NOTICED else 0.0
