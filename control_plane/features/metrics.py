"""The control plane's metrics. Each replica reports its own sidecars."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from redis.exceptions import RedisError

from agent_reach.runtime.telemetry import start_telemetry
from control_plane.app.core import Core
from control_plane.features.memory.shares import EVICTABLE, Account, Kind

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

    def of_agents(kinds: tuple[Kind, ...], amount: Callable[[Account], int]) -> dict[str, int]:
        agents = core.registry.current.catalog.agents
        return {agent: sum(amount(Account(kind, agent)) for kind in kinds) for agent in agents}

    def held(*kinds: Kind) -> dict[str, int]:
        return of_agents(kinds, lambda account: memory.shares.held.get(account, 0))

    memory = core.memory
    core.background.repeat(count_notices)
    telemetry.gauge("reach.catalog.version", "The current catalog version.", lambda: core.registry.current.number)
    telemetry.gauge(
        "reach.catalog.refused_parts", "Mounted parts that have a mistake.", lambda: len(core.registry.refused_parts)
    )
    telemetry.gauge("reach.redis.up", "1 while this replica can read Redis.", lambda: int(core.bus.current))
    telemetry.gauge(
        "reach.redis.writable",
        "1 while Redis takes writes, and they are confirmed.",
        lambda: int(not core.replicas.failures),
    )
    telemetry.gauge("reach.redis.memory.used", "What Redis uses.", lambda: memory.shares.in_use, "By")
    telemetry.gauge("reach.redis.memory.limit", "What Redis may use.", lambda: memory.shares.size, "By")
    telemetry.gauges("reach.agent.records", "What an agent keeps in Redis.", "agent", lambda: held("records"), "By")
    telemetry.gauges(
        "reach.agent.records.limit",
        "An agent's share of Redis.",
        "agent",
        lambda: of_agents(("records",), memory.shares.of),
        "By",
    )
    telemetry.gauges(
        "reach.agent.results", "An agent's results, which can be evicted.", "agent", lambda: held(*EVICTABLE), "By"
    )
    telemetry.gauge("reach.audit.up", "0 while audit records cannot be stored.", lambda: int(not core.audit.is_failing))
    telemetry.gauge("reach.snapshot.lag", "How long a sidecar has been without the current version.", lag, "s")
    telemetry.gauges("reach.sidecars", "Sidecars connected to this replica.", "agent", sidecars)
    telemetry.gauges("reach.inbox.notices", "Notices that wait for a person.", "kind", lambda: notices)
