"""How many intents each agent asked and had answered, by UTC day, and which ones went unanswered."""

import math
import time
from collections import Counter
from typing import Any

from redis.asyncio import Redis

from agent_reach.v1 import resolve_pb2 as pb
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account

DAY = 86400
DAYS_KEPT = 30
UNANSWERED_KEPT = 1000  # the most frequent intents that are kept for one agent and day
UNANSWERED_SHOWN = 20


class Coverage:
    def __init__(self, redis: Redis, intent_lifetime: float, memory: Memory) -> None:
        self._redis, self._intent_lifetime, self._memory = redis, math.ceil(intent_lifetime), memory

    async def count(self, agent: str, report: pb.ResolveReport) -> None:
        day = int(time.time() // DAY)
        counts, unanswered = _keys(agent, day)
        async with self._redis.pipeline(transaction=False) as writes:
            writes.hincrby(counts, "asked", report.asked)
            writes.hincrby(counts, "answered", report.answered)
            writes.expire(counts, DAYS_KEPT * DAY)
            for intent, count in report.unanswered.items():
                writes.zincrby(unanswered, count, intent)
            writes.zremrangebyrank(unanswered, 0, -UNANSWERED_KEPT - 1)
            writes.expire(unanswered, self._intent_lifetime)
            await writes.execute()
        self._memory.charge(Account("records", agent), counts, unanswered)

    async def of(self, agent: str, days: int = DAYS_KEPT) -> pb.Coverage:
        today = int(time.time() // DAY)
        async with self._redis.pipeline(transaction=False) as reads:
            for day in range(today, today - min(days, DAYS_KEPT), -1):
                counts, unanswered = _keys(agent, day)
                reads.hmget(counts, ["asked", "answered"])
                reads.zrange(unanswered, 0, -1, withscores=True)
            replies: Any = await reads.execute()
        coverage, intents = pb.Coverage(agent=agent), Counter[str]()
        for (asked, answered), scores in zip(replies[::2], replies[1::2], strict=True):
            coverage.asked += int(asked or 0)
            coverage.answered += int(answered or 0)
            intents.update({intent.decode(): int(count) for intent, count in scores})
        for intent, count in intents.most_common(UNANSWERED_SHOWN):
            coverage.unanswered.add(intent=intent, count=count)
        return coverage


def _keys(agent: str, day: int) -> tuple[str, str]:
    return f"reach:{{resolve}}:coverage:{day}:{agent}", f"reach:{{resolve}}:unanswered:{day}:{agent}"
