"""Joins concurrent requests for the same thing."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from agent_reach.common.background import Background

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Work runs once at a time for each key, and goes on when those who wait for it give up."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        async def run() -> T:
            try:
                return await work()
            finally:
                del self._running[key]

        if key not in self._running:
            self._running[key] = self._background.spawn(run())
        return self._running[key]

    async def join(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.shield(self.start(key, work))
