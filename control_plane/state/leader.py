"""Leader-elected jobs: background work that runs on one replica at a time, under a lock in Redis.

Work is cancelled when the lock cannot be renewed, before it lapses. A frozen process can still overlap with its
successor, so work that must never run twice also guards its own writes.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background
from control_plane.state.redis import Script, load_script

HOLD = 3.0
RENEWAL = 0.5


def lock_script(redis: Redis) -> Script:
    return load_script(redis, __file__, "lock.lua")


class LeaderJobs:
    def __init__(self, redis: Redis, background: Background) -> None:
        self._lock_script = lock_script(redis)
        self._background = background

    def run(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        """Keeps `work` running on one replica, and starts it again if it ends. Cancel the task to resign."""
        return self._background.spawn(self._compete(f"reach:{{duties}}:{name}", work))

    async def _compete(self, lock: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        holder = secrets.token_hex(8)
        task: asyncio.Task[None] | None = None
        try:
            while True:
                if not await self._hold(lock, holder, HOLD):
                    if task:
                        task.cancel()
                elif task is None or task.done():
                    task = self._background.spawn(work())
                await asyncio.sleep(RENEWAL)
        finally:
            if task:
                task.cancel()
                await asyncio.wait([task], timeout=HOLD / 2)
            await self._hold(lock, holder, 0)

    async def _hold(self, lock: str, holder: str, seconds: float) -> bool:
        with contextlib.suppress(RedisError, TimeoutError):
            async with asyncio.timeout(HOLD - 2 * RENEWAL):
                return bool(await self._lock_script([lock], [holder, int(seconds * 1000)]))
        return False
