"""Tells every replica that something in Redis has changed.

- State lives in Redis, and a signal only says "look now". Followers also run once a second, and watchers wait for a
  second at most, so a lost signal costs a second and never a change.
- A follower keeps this replica's copy of some state current. A watcher is a request that waits for one thing.
- One blocking read serves them all, so a watcher holds no connection. Followers run in a task of their own, so that
  loading a large catalog delays no watcher.
"""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background, wait_for_event
from agent_reach.common.clock import backoff

SIGNALS = "reach:{bus}:signals"
POLL_INTERVAL = 1.0
FIRST_RETRY = 0.2

log = logging.getLogger(__name__)


class Bus:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._sender = secrets.token_hex(8).encode()  # by which this replica skips its own signals
        self._followers: dict[str, list[Callable[[], Awaitable[None]]]] = {}
        self._watchers: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._cursor = b"0-0"
        self._changed: set[str] = set()  # topics whose followers have yet to run
        self._signalled = asyncio.Event()
        self._next_poll = 0.0
        self._failures = 0  # in this outage
        self._causes: set[type[RedisError]] = set()  # of this outage, so that each is logged once

    @property
    def current(self) -> bool:
        """Whether this replica has read all that it follows since Redis last failed."""
        return not self._failures

    def follow(self, topic: str, refresh: Callable[[], Awaitable[None]]) -> None:
        """`refresh` reads the topic's state from Redis. It should be one cheap read when nothing has changed."""
        self._followers.setdefault(topic, []).append(refresh)

    @contextmanager
    def watching(self, topic: str) -> Iterator[asyncio.Event]:
        """Gives an event that is set whenever any replica signals the topic."""
        self._watchers[topic].add(woken := asyncio.Event())
        try:
            yield woken
        finally:
            self._watchers[topic].remove(woken)
            if not self._watchers[topic]:
                del self._watchers[topic]

    async def signal(self, topic: str) -> None:
        """Call after writing. This replica's followers have caught up by the time that it returns."""
        self._wake(topic)
        await self._redis.xadd(SIGNALS, {"topic": topic, "from": self._sender}, maxlen=1000)
        await self._refresh(topic)

    async def try_signal(self, topic: str) -> None:
        """Like `signal`, after a write that must not be reported as failed only because its signal was lost."""
        with suppress(RedisError):
            await self.signal(topic)

    async def start(self, background: Background) -> None:
        self._cursor = await self._newest()
        await self._poll()
        background.repeat(self._listen)
        background.repeat(self._keep_current)

    async def _listen(self) -> None:
        try:
            streams: Any = await self._redis.xread({SIGNALS: self._cursor}, block=int(POLL_INTERVAL * 1000))
        except RedisError as error:
            await self._back_off(error)
            return
        for self._cursor, fields in streams[0][1] if streams else ():
            if fields.get(b"from") != self._sender:
                self._wake(topic := fields[b"topic"].decode())
                if topic in self._followers:
                    self._changed.add(topic)
                    self._signalled.set()

    async def _keep_current(self) -> None:
        if self.current:
            await wait_for_event(self._signalled, self._next_poll - time.monotonic())
        changed, self._changed = self._changed, set()
        try:
            if not self.current or time.monotonic() >= self._next_poll:
                await self._poll()
            else:
                for topic in changed:
                    await self._refresh(topic)
        except RedisError as error:
            await self._back_off(error)

    async def _poll(self) -> None:
        failures, cursor = self._failures, self._cursor
        if _position(newest := await self._newest()) < _position(cursor):  # Redis has come back with less
            self._cursor = newest
        for topic in self._followers:
            await self._refresh(topic)
        self._next_poll = time.monotonic() + POLL_INTERVAL
        if failures and failures == self._failures:
            log.info("Redis can be read again")
            self._failures, self._causes = 0, set()

    async def _newest(self) -> bytes:
        entries: Any = await self._redis.xrevrange(SIGNALS, count=1)
        return bytes(entries[0][0]) if entries else b"0-0"

    async def _back_off(self, error: RedisError) -> None:
        if type(error) not in self._causes:
            log.warning("Redis is away, and sidecars keep what they have: %s", error)
        self._causes.add(type(error))
        self._failures += 1
        self._signalled.set()
        await asyncio.sleep(backoff(self._failures, FIRST_RETRY, POLL_INTERVAL))

    def _wake(self, topic: str) -> None:
        for woken in self._watchers.get(topic, ()):
            woken.set()

    async def _refresh(self, topic: str) -> None:
        for refresh in self._followers.get(topic, ()):
            await refresh()


def _position(entry_id: bytes) -> list[int]:
    return [int(part) for part in entry_id.split(b"-")]
