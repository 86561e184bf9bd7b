"""A stream whose requests are answered in any order.

It has one writer, because concurrent writes on a gRPC stream lose messages. Requests are not read while many answers
wait to be written, so a client that does not read cannot make the sidecar hold more and more.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

from agent_reach.common.background import Background

RequestT = TypeVar("RequestT")
AnswerT = TypeVar("AnswerT")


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
