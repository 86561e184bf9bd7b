"""Background work that follows the catalog."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from agent_reach.common.background import Background
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version

TIME_TO_END = 2.5


async def follow_catalog(
    registry: Registry,
    wanted_in: Callable[[Version], dict[str, str]],
    work: Callable[[Version, str], Coroutine[Any, Any, None]],
) -> None:
    """Runs `work` for each name that is wanted, until cancelled. It starts over when the name's key changes."""
    tasks, changed = Background(), asyncio.Event()
    running: dict[str, asyncio.Task[None]] = {}
    registry.listeners.append(changed.set)
    try:
        while True:
            changed.clear()
            version = registry.current
            wanted = wanted_in(version)
            for key in running.keys() - wanted.keys():
                _end(running.pop(key))
            for key in wanted.keys() - running.keys():
                running[key] = tasks.spawn(work(version, wanted[key]))
            await changed.wait()
    finally:
        registry.listeners.remove(changed.set)
        for task in running.values():
            _end(task)
        await tasks.wait(timeout=2 * TIME_TO_END)


def _end(task: asyncio.Task[None]) -> None:
    """Cancels the task until it ends. A library can swallow a cancellation, which would leave two replicas at work."""
    if task.cancel():
        asyncio.get_running_loop().call_later(TIME_TO_END, _end, task)
