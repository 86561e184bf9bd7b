"""Waiting for work that can outlast its call, and `reach.wait`, which goes on from such a call's handle."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

from agent_reach.catalog.model import Capability
from agent_reach.common.built_ins import WAIT
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.pipeline.runner import Runner

T = TypeVar("T")
Follower: TypeAlias = Callable[[Call, str], Awaitable[Result]]  # given the call that waits, and the handle

_CAPABILITY = Capability(
    kind="query",
    description="Go on waiting for a job that an earlier call left running, by its handle, and get its result.",
    input={
        "type": "object",
        "properties": {"job": {"type": "string", "maxLength": 100, "description": "The job's handle."}},
        "required": ["job"],
    },
)


class Handles:
    def __init__(self, runner: Runner) -> None:
        # By the first word of a handle such as "task-1f". A job's handle has none, and is listed under "".
        self.followers: dict[str, Follower] = {}
        self.built_in = BuiltIn(WAIT, _CAPABILITY, self._resume)
        self._runner = runner

    def can_wait(self, call: Call) -> bool:
        """A sidecar that is shutting down hands out the handle at once."""
        return call.time_left > 0 and not self._runner.draining

    async def wait(self, call: Call, look: Callable[[], Awaitable[T | None]]) -> T | None:
        """The first thing that `look` finds, or None if the call's time ran out first. `look` does its own pausing."""
        while self.can_wait(call):
            if (found := await look()) is not None:
                return found
        return None

    async def pause(self, call: Call, seconds: float) -> None:
        """No longer than the call can wait."""
        while seconds > 0 and self.can_wait(call):
            await asyncio.sleep(min(seconds, call.time_left, 1))
            seconds -= 1

    async def _resume(self, call: Call) -> Result:
        handle = call.params["job"].strip()
        return await self.followers.get(handle.partition("-")[0], self.followers[""])(call, handle)
