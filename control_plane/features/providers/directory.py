"""Every live instance, on every replica. Each replica writes its own list to Redis, and a dead one's goes stale."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from control_plane.features.memory.memory import Memory
from control_plane.features.providers.sessions import Session
from control_plane.state.bus import Bus
from control_plane.state.redis import server_time

LISTS = "reach:{providers}:lists"
INTERVAL = 1.0
STALE_AFTER = 6.0
_TOPIC = "providers"


class Instance(msgspec.Struct):
    name: str
    agent: str
    replica: str
    digests: dict[str, str]
    taking: bool
    load: int


class Directory:
    def __init__(self, redis: Redis, bus: Bus, memory: Memory) -> None:
        self.replica = secrets.token_hex(8)
        self.sessions: set[Session] = set()  # this replica's
        self.replicas: set[str] = set()  # that hold any
        self.reachable: set[str] = set()  # the agents that take work
        self.listeners: list[Callable[[], None]] = []  # called when `reachable` has changed
        self._by_agent: dict[str, list[Instance]] = {}
        self._redis, self._bus, self._memory = redis, bus, memory
        self._writing, self._reading = asyncio.Lock(), asyncio.Lock()  # or an older list could land last
        bus.follow(_TOPIC, self._read)

    def instances_of(self, agent: str) -> list[Instance]:
        """Those on the lists that were written last come last."""
        return self._by_agent.get(agent, [])

    async def announce(self) -> None:
        """Call when a session has come, gone or changed. If Redis is away, `keep_fresh` catches up."""
        with contextlib.suppress(RedisError):
            await self._write()
            await self._bus.signal(_TOPIC)

    async def keep_fresh(self) -> None:
        await asyncio.sleep(INTERVAL)
        if self.sessions:
            with contextlib.suppress(RedisError):
                await self._write()

    async def _write(self) -> None:
        async with self._writing:
            mine = [Instance(s.instance, s.agent, self.replica, s.digests, s.taking, s.load) for s in self.sessions]
            await self._redis.hset(LISTS, self.replica, msgspec.json.encode([await server_time(self._redis), mine]))
        sizes = Counter[str]()
        for instance in mine:
            sizes[instance.agent] += len(msgspec.json.encode(instance))
        for agent, size in sizes.items():
            self._memory.estimate(agent, f"instances:{self.replica}", size, STALE_AFTER)

    async def _read(self) -> None:
        async with self._reading:
            stored: Any = await self._redis.hgetall(LISTS)
            now = await server_time(self._redis) if stored else 0.0
            lists = {key: msgspec.json.decode(each, type=tuple[float, list[Instance]]) for key, each in stored.items()}
            by_agent: dict[str, list[Instance]] = {}
            for replica, (written, instances) in sorted(lists.items(), key=lambda item: item[1][0]):
                if now - written > STALE_AFTER:
                    await self._redis.hdel(LISTS, replica)
                    continue
                for instance in instances:
                    by_agent.setdefault(instance.agent, []).append(instance)
            everyone = [instance for instances in by_agent.values() for instance in instances]
            self._by_agent, self.replicas = by_agent, {instance.replica for instance in everyone}
        if (reachable := {instance.agent for instance in everyone if instance.taking}) != self.reachable:
            self.reachable = reachable
            for listener in self.listeners:
                listener()
