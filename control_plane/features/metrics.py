"""The control plane's metrics. Each replica reports its own sidecars."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from redis.exceptions import RedisError

from agent_reach.common.background import Background
from agent_reach.runtime.telemetry import Telemetry
from control_plane.features.audit.log import AuditLog
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import EVICTABLE, Account, Kind
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.redis import RedisReplicas

INBOX_INTERVAL = 10.0


def catalog_gauges(telemetry: Telemetry, registry: Registry, fleet: Fleet) -> None:
    def sidecars() -> Counter[str]:
        return Counter(session.state.agent for session in list(fleet.sessions))

    def lag() -> float:
        current = registry.current
        behind = any(0 < session.state.version < current.number for session in list(fleet.sessions))
        return time.time() - current.manifest.time if behind else 0

    telemetry.gauge("reach.catalog.version", "The current catalog version.", lambda: registry.current.number)
    telemetry.gauge(
        "reach.catalog.refused_parts", "Mounted parts that have a mistake.", lambda: len(registry.refused_parts)
    )
    telemetry.gauge("reach.snapshot.lag", "How long a sidecar has been without the current version.", lag, "s")
    telemetry.gauges("reach.sidecars", "Sidecars connected to this replica.", "agent", sidecars)


def storage_gauges(telemetry: Telemetry, bus: Bus, replicas: RedisReplicas, audit: AuditLog) -> None:
    telemetry.gauge("reach.redis.up", "1 while this replica can read Redis.", lambda: int(bus.current))
    telemetry.gauge(
        "reach.redis.writable",
        "1 while Redis takes writes, and they are confirmed.",
        lambda: int(not replicas.failures),
    )
    telemetry.gauge("reach.audit.up", "0 while audit records cannot be stored.", lambda: int(not audit.is_failing))


def memory_gauges(telemetry: Telemetry, memory: Memory, registry: Registry) -> None:
    def of_agents(kinds: tuple[Kind, ...], amount: Callable[[Account], int]) -> dict[str, int]:
        return {agent: sum(amount(Account(kind, agent)) for kind in kinds) for agent in registry.current.catalog.agents}

    def held(*kinds: Kind) -> dict[str, int]:
        return of_agents(kinds, lambda account: memory.shares.held.get(account, 0))

    def shares() -> dict[str, int]:
        return of_agents(("records",), memory.shares.of)

    telemetry.gauge("reach.redis.memory.used", "What Redis uses.", lambda: memory.shares.in_use, "By")
    telemetry.gauge("reach.redis.memory.limit", "What Redis may use.", lambda: memory.shares.size, "By")
    telemetry.gauges("reach.agent.records", "What an agent keeps in Redis.", "agent", lambda: held("records"), "By")
    telemetry.gauges("reach.agent.records.limit", "An agent's share of Redis.", "agent", shares, "By")
    telemetry.gauges(
        "reach.agent.results", "An agent's results, which can be evicted.", "agent", lambda: held(*EVICTABLE), "By"
    )


def inbox_gauges(telemetry: Telemetry, inbox: Inbox, background: Background) -> None:
    notices: dict[str, float] = {}

    async def count_notices() -> None:
        nonlocal notices
        with contextlib.suppress(RedisError):
            notices = {**dict.fromkeys(notices, 0), **Counter(notice.kind for notice in await inbox.notices())}
        await asyncio.sleep(INBOX_INTERVAL)

    background.repeat(count_notices)
    telemetry.gauges("reach.inbox.notices", "Notices that wait for a person.", "kind", lambda: notices)
