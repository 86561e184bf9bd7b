"""How each attempt whose outcome was unknown turned out. write.lua records that as it settles the claim."""

from collections.abc import Collection
from typing import Any, NamedTuple

from redis.asyncio import Redis

from agent_reach.core.actions.attempts import attempt_of, claim_of
from control_plane.features.actions import keyspace
from control_plane.features.inbox.decisions import Decided

SETTLEMENTS_KEPT = 30 * 86400


class Settlement(NamedTuple):
    applied: bool
    decided: Decided


class Settlements:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def of(self, claim_id: str) -> dict[str, Settlement]:
        """By attempt, oldest first."""
        fields: Any = await self._redis.hgetall(keyspace.settlements(claim_id))
        found = {attempt_of(claim_id, token.decode()): _settlement(stored.decode()) for token, stored in fields.items()}
        return dict(sorted(found.items(), key=lambda item: item[1].decided.time))


def public_id(attempt: str, settled: Collection[str]) -> str:
    """The id that operators are given. A claim's own id names its first unknown attempt, and no later one."""
    return attempt if settled else claim_of(attempt)


def _settlement(stored: str) -> Settlement:
    effect, time_ms, by = stored.split(" ", 2)
    applied = effect == "applied"
    how = "recorded as done" if applied else "recorded as not done"
    return Settlement(applied, Decided(how, by or "a late reply", int(time_ms) / 1000))
