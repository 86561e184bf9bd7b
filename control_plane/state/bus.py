"""Keeps every replica's copy of shared state current.

State lives in Redis, and a signal only says "look now". Each follower also runs once a second, so a lost signal costs
a second and never a change.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background

SIGNALS = "reach:{bus}:signals"
POLL_INTERVAL = 1.0

log = logging.getLogger(__name__)


class Bus:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._followers: dict[str, list[Callable[[], Awaitable[None]]]] = {}
        self._cursor: bytes | str = "$"
        self._polled = 0.0
        self._failures: set[type[RedisError]] = set()  # in this outage, so that each cause is logged once

    @property
    def current(self) -> bool:
        """Whether this replica has read everything lately."""
        return not self._failures

    def follow(self, topic: str, refresh: Callable[[], Awaitable[None]]) -> None:
        """`refresh` reads the topic's state from Redis. It should be one cheap read when nothing has changed."""
        self._followers.setdefault(topic, []).append(refresh)

    async def signal(self, topic: str) -> None:
        """Call after writing. This replica has caught up by the time that it returns."""
        await self._redis.xadd(SIGNALS, {"topic": topic}, maxlen=1000)
        await self._tell(topic)

    async def _tell(self, topic: str) -> None:
        for refresh in self._followers[topic]:
            await refresh()

    async def start(self, background: Background) -> None:
        await self._poll()
        background.repeat(self._listen)

    async def _poll(self) -> None:
        newest: Any = await self._redis.xrevrange(SIGNALS, count=1)
        self._cursor = newest[0][0] if newest else "0-0"  # read anew, in case Redis came back with less
        for topic in self._followers:
            await self._tell(topic)
        self._polled = time.monotonic()

    async def _listen(self) -> None:
        try:
            streams: Any = await self._redis.xread({SIGNALS: self._cursor}, block=int(POLL_INTERVAL * 1000))
            if self._failures or time.monotonic() - self._polled >= POLL_INTERVAL:
                await self._poll()
            elif streams:
                entries = streams[0][1]
                self._cursor = entries[-1][0]
                for topic in {fields[b"topic"].decode() for _, fields in entries} & self._followers.keys():
                    await self._tell(topic)
        except RedisError as error:
            if type(error) not in self._failures:
                log.warning("Redis is away, and sidecars keep what they have: %s", error)
            self._failures.add(type(error))
            await asyncio.sleep(0.2)
        else:
            if self._failures:
                log.info("Redis can be read again")
            self._failures.clear()
