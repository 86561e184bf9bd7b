"""Tasks that nobody awaits."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)


class Background:
    """Keeps its tasks alive, logs their crashes, and cancels them when it is closed."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # kept, because asking costs a system call

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        """Runs `step` over and over. It does its own waiting, and a crash costs it only a second."""

        async def loop() -> None:
            # A library can swallow a cancellation, which is then seen here.
            while (task := asyncio.current_task()) and not task.cancelling():
                try:
                    await step()
                except Exception:
                    log.exception("A background step failed, and runs again")
                    await asyncio.sleep(1)

        self.spawn(loop())

    async def wait(self, timeout: float | None = None) -> None:
        """Waits for the tasks that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.wait(timeout=5)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    """Waits until the event is set or the time is up, and clears it."""
    try:
        async with asyncio.timeout(timeout):
            await event.wait()
    except TimeoutError:
        return
    event.clear()
