"""The limits' counters in Redis, and their calendar periods. The rules are in lease.lua and settle.lua."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from redis.asyncio import Redis

from agent_reach.core.limits.rules import Limit
from control_plane.state.redis import RedisReplicas, load_script, server_time

_LENGTHS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_FIRST_MONDAY = 4 * 86400

RUN_MEMORY = 7 * 86400  # how long an idle run's total is kept


def period_end(period: str, now: float) -> int:
    """When the calendar period ends, in UTC. A week starts on Monday."""
    if period == "month":
        today = datetime.fromtimestamp(now, UTC)
        return int(datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=UTC).timestamp())
    length = _LENGTHS[period]
    return int(now - (now - _FIRST_MONDAY) % length + 0.5) + length


class Want(NamedTuple):
    limit: Limit
    key: str
    amount: int
    demand: int = 0


class Request(NamedTuple):
    lease_id: str  # starts with its agent and a slash
    wants: Sequence[Want]
    calls: int
    life_ms: int


@dataclass(frozen=True)
class Refused:
    key: str
    wait_ms: int
    is_next: bool  # other agents hold part of this agent's share, so the next permits are kept for it


class Counters:
    def __init__(self, redis: Redis, replicas: RedisReplicas | None = None) -> None:
        self._redis = redis
        self._lease = load_script(redis, __file__, "lease.lua", replicas)
        self._settle = load_script(redis, __file__, "settle.lua")

    async def lease(self, lease_id: str, wants: Sequence[Want], calls: int, life_ms: int) -> list[int] | Refused:
        """What was granted of each want. Empty if the request should be made again, under a new id."""
        return (await self.lease_each([Request(lease_id, wants, calls, life_ms)]))[0]

    async def lease_each(self, requests: Sequence[Request]) -> list[list[int] | Refused]:
        """Like `lease`, for many in one round trip."""
        if not requests:
            return []
        now = await self.now() if any(want.limit.period for request in requests for want in request.wants) else 0
        keys = [key for request in requests for want in request.wants for key in redis_keys(want.key)]
        arguments: list[str | int] = []
        for lease_id, wants, calls, life_ms in requests:
            arguments += [lease_id, calls, life_ms, len(wants)]
            for limit, _, amount, demand in wants:
                kind, time = _timing(limit, now)
                arguments += [kind, limit.size, amount, demand, round(time * 1000)]
        return [
            Refused(request.wants[refused_by - 1].key, rest[0], bool(rest[1])) if refused_by else rest
            for request, (refused_by, *rest) in zip(requests, await self._lease(keys, arguments), strict=True)
        ]

    async def settle(self, leases: Sequence[tuple[str, str, int]]) -> None:
        """Takes each lease's key, id and use."""
        keys = [redis_key for key, _, _ in leases for redis_key in redis_keys(key)]
        await self._settle(keys, [value for _, lease_id, used in leases for value in (lease_id, used)])

    async def totals(self, key: str) -> tuple[int, int]:
        """How much of a budget or quota is spent, and how much more is leased out."""
        stored: Any = await self._redis.hmget(redis_keys(key)[0], ["taken", "spent"])
        taken, spent = (int(value or 0) for value in stored)
        return spent, taken - spent

    async def now(self) -> float:
        return await server_time(self._redis)


def redis_keys(key: str) -> tuple[str, str, str]:
    return f"reach:{{limits}}:counter:{key}", f"reach:{{limits}}:lapses:{key}", f"reach:{{limits}}:shares:{key}"


def _timing(limit: Limit, now: float) -> tuple[str, float]:
    if limit.kind == "rate":
        return "rate", limit.window
    return ("run", RUN_MEMORY) if limit.by_run else ("period", period_end(limit.period, now))
