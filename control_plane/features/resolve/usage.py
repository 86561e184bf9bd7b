"""Which capabilities have gone without a successful call. A new one is counted from the day that it was applied."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.core.audit.record import Record
from control_plane.features.registry.registry import Registry

LAST_USED = "reach:{resolve}:last-used"
INTERVAL = 1.0


class Usage:
    def __init__(self, redis: Redis, registry: Registry, unused_after: float, *, hide_unused: bool) -> None:
        self.hidden: frozenset[str] = frozenset()
        self.listeners: list[Callable[[], None]] = []  # called when `hidden` changes
        self._redis, self._registry = redis, registry
        self._unused_after, self._hide_unused = unused_after, hide_unused
        self._succeeded: set[str] = set()
        self._enrolled = 0  # the catalog version whose capabilities are being tracked

    def note(self, agent: str, records: Sequence[Record]) -> None:
        self._succeeded.update(record.capability for record in records if not record.code)

    async def unused(self) -> list[str]:
        before = time.time() - self._unused_after
        names: Any = await self._redis.zrangebyscore(LAST_USED, "-inf", before)
        return sorted(name.decode() for name in names)

    async def keep_up(self) -> None:
        await asyncio.sleep(INTERVAL)
        with contextlib.suppress(RedisError):  # the bus reports that Redis is away, and the next round catches up
            await self._enrol()
            if succeeded := set(self._succeeded):
                await self._redis.zadd(LAST_USED, dict.fromkeys(succeeded, time.time()), xx=True)
                self._succeeded -= succeeded
            if self._hide_unused and (hidden := frozenset(await self.unused())) != self.hidden:
                self.hidden = hidden
                for listener in self.listeners:
                    listener()

    async def _enrol(self) -> None:
        version = self._registry.current
        if version.number == self._enrolled:
            return
        names = {name for name, each in version.catalog.capabilities.items() if each.kind != "subscription"}
        known: Any = await self._redis.zrange(LAST_USED, 0, -1)
        if gone := {name.decode() for name in known} - names:
            await self._redis.zrem(LAST_USED, *gone)
        if names:
            await self._redis.zadd(LAST_USED, dict.fromkeys(names, time.time()), nx=True)
        self._enrolled = version.number
