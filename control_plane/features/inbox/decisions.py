"""What operators have lately decided, so that whoever comes second is told how, and by whom."""

import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import Redis

from agent_reach.common.exact_json import digest
from control_plane.state.rpc import Refusal

DECISIONS_KEPT = 7 * 86400


class Decided(NamedTuple):
    how: str  # completes "It was ...", such as "approved"
    by: str
    time: float

    def __str__(self) -> str:
        return f"{self.how} by {self.by} at {datetime.fromtimestamp(self.time, UTC):%H:%M:%S UTC on %-d %b %Y}"


class Decisions:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def record(self, subject: str, how: str, by: str) -> None:
        await self._redis.set(_key(subject), msgspec.json.encode(Decided(how, by, time.time())), ex=DECISIONS_KEPT)

    async def explained(self, subject: str, refusal: Refusal) -> Refusal:
        """The refusal, in words that name the latest decision on `subject` if there is one."""
        stored: Any = await self._redis.get(_key(subject))
        return Refusal(already(msgspec.json.decode(stored, type=Decided)), refusal.code) if stored else refusal


def already(decided: Decided | str) -> str:
    return f"This has been decided already, so nothing was changed. It was {decided}."


def _key(subject: str) -> str:
    return f"reach:{{inbox}}:decided:{digest(subject)}"
