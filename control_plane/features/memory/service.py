"""Keeps the shares of Redis's memory in step with the catalog, and with what is in use."""

import asyncio
import contextlib
from functools import lru_cache

from redis.exceptions import RedisError

from agent_reach.common.background import wait_for_event
from agent_reach.common.built_ins import mailbox_of
from control_plane.app.core import Core
from control_plane.features.memory.alarms import NOTICE_KIND, alarms_of
from control_plane.features.memory.shares import MESSAGES_PART, Demand, account_of_queue
from control_plane.features.peers.mail import KEEP
from control_plane.features.registry.version import Version
from control_plane.features.sources.inlet import queue_of

INTERVAL = 1.0
REST = 0.02  # between updates, during a burst


async def install(core: Core) -> None:
    memory = core.memory

    async def update() -> None:
        with contextlib.suppress(RedisError):  # the bus reports that Redis is away
            await memory.update(_demand(core.registry.current))

    async def keep_up() -> None:
        await asyncio.sleep(REST)
        await wait_for_event(memory.burst, INTERVAL)
        await update()

    async def flush() -> None:
        with contextlib.suppress(RedisError):
            await memory.flush()

    await core.registry.refresh()
    await update()
    core.registry.listeners.append(memory.burst.set)
    core.background.repeat(keep_up)
    core.cleanup.push_async_callback(flush)
    core.alarms.watch(NOTICE_KIND, lambda: alarms_of(memory.shares))


@lru_cache(maxsize=1)
def _demand(version: Version) -> Demand:
    catalog = version.catalog
    kept = {
        name: capability.events.keep.megabytes * 2**20
        for name, capability in catalog.capabilities.items()
        if capability.kind == "subscription"
    }
    if any(agent.writes_to for agent in catalog.agents.values()):
        kept |= dict.fromkeys(map(mailbox_of, catalog.agents), KEEP.max_bytes)
    queues = {account_of_queue(queue_of(name)): int(size / MESSAGES_PART) for name, size in kept.items()}
    return Demand(len(catalog.agents), queues)
