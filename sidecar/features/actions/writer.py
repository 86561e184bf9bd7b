"""Sends claims and settlements to the control plane: whatever is ready, in order, one batch at a time.

A claim is given up with its batch, and everything else is sent until it is answered. A write's number makes a second
arrival harmless.
"""

import asyncio
import itertools
import logging
import secrets
import time
from collections import deque
from typing import NamedTuple

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure, unavailable
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from sidecar.link.link import Link

BATCH_WRITES = 256
BATCH_BYTES = 4 * 2**20
MAX_BACKLOG = 20_000
RETRY_INTERVAL = 0.1
MEMORY = 24 * 3600  # Redis remembers an idle sender for longer than this

log = logging.getLogger(__name__)


class _Queued(NamedTuple):
    write: pb.ActionWrite
    answer: asyncio.Future[pb.Verdict | None]


class Writer:
    def __init__(self, link: Link, background: Background) -> None:
        self.stub = ActionsStub(link.channel)
        self._link = link
        self._name = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._queue: deque[_Queued] = deque()
        self._ready = asyncio.Event()
        self._sending = asyncio.Lock()
        self._answered, self._position, self._answered_at = 0, 0, 0.0
        background.repeat(self._pump)

    def token(self) -> str:
        return f"{self._name}-{next(self._numbers):x}"

    def check_room(self) -> None:
        """Raises `Failure` if a new claim stands no chance."""
        if not self._link.within_reach or len(self._queue) >= MAX_BACKLOG:
            raise unavailable("This call must be recorded by the control plane first, which cannot be reached.")

    def submit(self, write: pb.ActionWrite) -> asyncio.Future[pb.Verdict | None]:
        """The verdict, or None if the first try failed, after which the write may have run or may yet run."""
        write.number = next(self._numbers)
        answer = asyncio.get_running_loop().create_future()
        self._queue.append(_Queued(write, answer))
        self._ready.set()
        return answer

    async def close(self) -> None:
        if not await self._flush():
            log.warning("%d writes did not reach the control plane. Their actions become unknown.", len(self._queue))

    async def _pump(self) -> None:
        await self._ready.wait()
        self._ready.clear()
        if not await self._flush():
            self._ready.set()
            await asyncio.sleep(RETRY_INTERVAL)

    async def _flush(self) -> bool:
        async with self._sending:
            while self._queue:
                batch = self._next_batch()
                try:
                    await self._send(batch)
                except Failure:
                    self._give_up_on_claims(batch)
                    return False
        return True

    def _next_batch(self) -> list[_Queued]:
        batch: list[_Queued] = []
        size = 0
        while self._queue and len(batch) < BATCH_WRITES and size < BATCH_BYTES:
            batch.append(self._queue.popleft())
            size += batch[-1].write.ByteSize()
        return batch

    async def _send(self, batch: list[_Queued]) -> None:
        request = pb.ActionWrites(sender=self._name, writes=[queued.write for queued in batch])
        if time.monotonic() - self._answered_at < MEMORY:
            request.answered, request.position = self._answered, self._position
        reply = await self._link.retry(self.stub.Write, request)
        self._answered, self._position, self._answered_at = batch[-1].write.number, reply.position, time.monotonic()
        for (_, answer), verdict in zip(batch, reply.verdicts, strict=True):
            if not answer.done():
                answer.set_result(verdict)

    def _give_up_on_claims(self, batch: list[_Queued]) -> None:
        waiting = [*batch, *self._queue]
        self._queue = deque(queued for queued in waiting if not queued.write.HasField("claim"))
        for _, answer in waiting:
            if not answer.done():
                answer.set_result(None)
