"""Wakes the readers of a queue on every replica.

One blocking read serves all queues, so waiting readers hold no connection. A signal only says "look now", and a reader
waits for a second at most, so a lost signal costs a second.
"""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background

SIGNALS = "reach:{queues}:signals"


class Wakeups:
    def __init__(self, redis: Redis, background: Background) -> None:
        self._redis, self._background = redis, background
        self._replica = secrets.token_hex(8).encode()
        self._waiting: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._cursor: bytes | str = "$"
        self._listening = False

    async def signal(self, queue: str) -> None:
        self._wake(queue)
        with contextlib.suppress(RedisError):
            await self._redis.xadd(SIGNALS, {"queue": queue, "from": self._replica}, maxlen=1000)

    @contextlib.contextmanager
    def watching(self, queue: str) -> Iterator[asyncio.Event]:
        if not self._listening:
            self._listening = True
            self._background.repeat(self._listen)
        self._waiting[queue].add(woken := asyncio.Event())
        try:
            yield woken
        finally:
            self._waiting[queue].remove(woken)
            if not self._waiting[queue]:
                del self._waiting[queue]

    def _wake(self, queue: str) -> None:
        for woken in self._waiting.get(queue, ()):
            woken.set()

    async def _listen(self) -> None:
        try:
            streams: Any = await self._redis.xread({SIGNALS: self._cursor}, block=1000)
        except RedisError:
            self._cursor = "$"  # Redis may come back with less
            await asyncio.sleep(0.2)
            return
        for cursor, fields in streams[0][1] if streams else ():
            self._cursor = cursor
            if fields[b"from"] != self._replica:
                self._wake(fields[b"queue"].decode())
