"""Hears of other sidecars' writes, and knows when it may have missed one.

A connection can be dead, or a replica frozen, long before either is noticed. So silence proves nothing: the cache is
trusted only for a second after a question that the control plane has answered. A sidecar whose cache is idle asks none.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc

from agent_reach.common.background import Background
from agent_reach.core.resilience.cache import Marks, Scopes, scopes_written
from agent_reach.v1 import cache_pb2 as pb
from agent_reach.v1.cache_pb2_grpc import CacheStub
from sidecar.link.link import Link, pause_before_reconnecting

TRUST = 1.0  # seconds from asking
ASK_AGAIN = 0.3  # soon enough that a busy cache never waits for an answer
WAIT_TIMEOUT = 0.5  # from asking, after which calls go to their upstream rather than wait


class WriteWatch:
    def __init__(self, link: Link, marks: Marks, background: Background) -> None:
        self._link, self._marks = link, marks
        self._asked_at = self._answered_at = 0.0  # both are the times of questions
        self._doubted_at = 0.0
        self._question = asyncio.Event()
        self._answer = asyncio.Event()
        self._wanted = asyncio.Event()
        self._open: Scopes = []
        background.repeat(self._watch)

    def start(self) -> None:
        self._wanted.set()

    def doubt(self) -> None:
        """The agent is about to learn of a write, whose announcement may still be on its way."""
        self._doubted_at = time.monotonic()

    async def is_current(self, time_left: float) -> bool:
        """Whether every write that began over a second ago has been heard of."""
        now, doubted_at = time.monotonic(), self._doubted_at
        if self._asked_at < doubted_at or (self._answered_at >= self._asked_at and now - self._asked_at > ASK_AGAIN):
            self._asked_at = now
            self._answer.clear()
            self._question.set()
        if self._answered_at >= max(now - TRUST, doubted_at):
            return True
        try:
            async with asyncio.timeout(min(self._asked_at + WAIT_TIMEOUT - now, time_left / 4)):
                await self._answer.wait()
        except TimeoutError:
            return False
        return self._answered_at >= max(time.monotonic() - TRUST, doubted_at)

    async def _watch(self) -> None:
        await self._wanted.wait()
        stream: Any = CacheStub(self._link.channel).WatchWrites(self._questions(), metadata=self._link.metadata)
        try:
            async for writes in stream:
                self._hear(writes)
        except grpc.aio.AioRpcError:
            pass  # the link reports why
        finally:
            stream.cancel()
            self._question.set()  # or gRPC's task that reads `_questions` would wait for ever
            self._marks.all_written()
        await pause_before_reconnecting()

    async def _questions(self) -> AsyncIterator[pb.WritesQuestion]:
        question = self._question = asyncio.Event()
        while True:
            yield pb.WritesQuestion(asked_at=self._asked_at)
            await question.wait()
            question.clear()

    def _hear(self, writes: pb.Writes) -> None:
        if writes.gap:
            self._marks.all_written()
        self._marks.written(self._scopes(writes.announced))
        self._marks.close(self._open)
        self._open = self._scopes(writes.open)
        self._marks.open(self._open)
        self._answered_at = writes.asked_at
        if self._answered_at >= self._asked_at:
            self._answer.set()

    def _scopes(self, writes: Iterable[pb.Write]) -> Scopes:
        others = (write for write in writes if write.sidecar != self._link.name)
        return [scope for write in others for scope in scopes_written(write.connector, write.tags)]
