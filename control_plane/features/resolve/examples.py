"""Learned examples: the intents that each agent's capabilities have served. The protos call one a `Lesson`."""

import asyncio
import math
import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from redis.asyncio import Redis

from agent_reach.v1.resolve_pb2 import Lesson
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror
from control_plane.state.redis import load_script, server_time

MAX_FOR_A_CAPABILITY = 20
MAX_IN_USE = 3_000  # ranking uses only this many of an agent's newest examples
SWEEP_INTERVAL = 3600.0

_decoder = msgspec.json.Decoder(list[tuple[str, str, int]])


class LearnedExamples:
    def __init__(self, redis: Redis, bus: Bus, lifetime: float, memory: Memory) -> None:
        self.revisions = Mirror(redis, bus, "reach:{resolve}:lesson-revisions", str)  # by agent
        self._redis, self._lifetime, self._memory = redis, math.ceil(lifetime), memory
        self._learn = load_script(redis, __file__, "learn.lua")

    async def add(self, agent: str, examples: Sequence[Lesson]) -> None:
        if any([await self._run(agent, each.capability, each.intent, each.verdict) for each in examples]):
            await self._revise(agent)

    async def find(self, agent: str = "", capability: str = "") -> list[Lesson]:
        """The examples, newest first. An empty argument matches all."""
        now, found = await server_time(self._redis), []
        for owner in [agent] if agent else list(self.revisions.values):
            stored: Any = await self._redis.hgetall(_key(owner))
            found += [
                Lesson(agent=owner, capability=name.decode(), intent=intent, verdict=verdict, expires=expires)
                for name, examples in stored.items()
                if capability in ("", name.decode())
                for intent, verdict, expires in reversed(_decoder.decode(examples))
                if expires > now
            ]
        return sorted(found, key=lambda example: -example.expires)

    async def in_use(self, agent: str) -> list[Lesson]:
        """The examples that the agent's ranking uses."""
        return [example for example in await self.find(agent) if example.verdict != "rejected"][:MAX_IN_USE]

    async def forget(self, agent: str = "", capability: str = "") -> int:
        examples = await self.find(agent, capability)
        for owner in {example.agent for example in examples}:
            await (self._redis.hdel(_key(owner), capability) if capability else self._redis.delete(_key(owner)))
            await self._revise(owner)
        return len(examples)

    async def sweep(self) -> None:
        """Deletes what has expired, and then rests."""
        for agent in list(self.revisions.values):
            names: Any = await self._redis.hkeys(_key(agent))
            if not names:
                await self.revisions.remove(agent)
            elif any([await self._run(agent, name) for name in names]):
                await self._revise(agent)
        await asyncio.sleep(min(SWEEP_INTERVAL, self._lifetime / 4))

    async def _run(self, agent: str, capability: str, *example: str) -> bool:
        return bool(await self._learn([_key(agent)], [capability, self._lifetime, MAX_FOR_A_CAPABILITY, *example]))

    async def _revise(self, agent: str) -> None:
        self._memory.charge(Account("records", agent), _key(agent))
        await self.revisions.put(agent, secrets.token_hex(6))


def _key(agent: str) -> str:
    return f"reach:{{resolve}}:lessons:{agent}"
