"""The control plane's metrics. Each replica reports its own sidecars."""

import asyncio
import contextlib
import time
from collections import Counter

from redis.exceptions import RedisError

from agent_reach.hosting.telemetry import start_telemetry
from control_plane.core import Core

INBOX_INTERVAL = 10.0


async def install(core: Core) -> None:
    telemetry = start_telemetry("reach-control-plane", core.cleanup)
    if not telemetry.meter:
        return
    notices: dict[str, float] = {}

    async def count_notices() -> None:
        nonlocal notices
        with contextlib.suppress(RedisError):
            notices = {**dict.fromkeys(notices, 0), **Counter(notice.kind for notice in await core.inbox.notices())}
        await asyncio.sleep(INBOX_INTERVAL)

    def sidecars() -> Counter[str]:
        return Counter(session.state.agent for session in list(core.fleet.sessions))

    def lag() -> float:
        current = core.registry.current
        behind = any(0 < session.state.version < current.number for session in list(core.fleet.sessions))
        return time.time() - current.manifest.time if behind else 0

    core.background.repeat(count_notices)
    telemetry.gauge("reach.catalog.version", "The current catalog version.", lambda: core.registry.current.number)
    telemetry.gauge(
        "reach.catalog.refused_parts", "Mounted parts that have a mistake.", lambda: len(core.registry.refused_parts)
    )
    telemetry.gauge("reach.redis.up", "1 while this replica can read Redis.", lambda: int(core.bus.current))
    telemetry.gauge("reach.snapshot.lag", "How long a sidecar has been without the current version.", lag, "s")
    telemetry.gauges("reach.sidecars", "Sidecars connected to this replica.", "agent", sidecars)
    telemetry.gauges("reach.inbox.notices", "Notices that wait for a person.", "kind", lambda: notices)
