"""The live instances of every provider, on all replicas."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.core.providers import CONNECTOR_PREFIX
from control_plane.features.memory.memory import Memory
from control_plane.features.providers.sessions import Session
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.presence import STALE_AFTER, Presence

LISTS = "reach:{providers}:lists"
INTERVAL = 1.0
_TOPIC = "providers"


class Instance(msgspec.Struct):
    name: str
    agent: str
    replica: str
    digests: dict[str, str]
    taking: bool
    load: int


class Directory:
    def __init__(self, redis: Redis, bus: Bus, registry: Registry, memory: Memory) -> None:
        self._presence = Presence(redis, LISTS, _encode, _decode)
        self.replica = self._presence.replica
        self.sessions: set[Session] = set()  # the streams that this replica holds
        self.replicas: set[str] = set()  # the replicas that hold any instance
        self.listeners: list[Callable[[], None]] = []  # called when an agent becomes reachable or unreachable
        self._reachable: set[str] = set()  # the agents that take work
        self._by_agent: dict[str, list[Instance]] = {}
        self._bus, self._registry, self._memory = bus, registry, memory
        self._reading = asyncio.Lock()  # or an older read could land last
        bus.follow(_TOPIC, self._read)

    def unreachable_for(self, agent: str) -> bytes:
        """The agent's connectors whose provider takes no work."""
        return msgspec.json.encode(self._unreachable(self._registry.current.slice_for(agent)["connectors"]))

    def notes(self) -> list[str]:
        names = self._unreachable(self._registry.current.document["connectors"])
        return [f"The provider {name.removeprefix(CONNECTOR_PREFIX)} is unreachable." for name in names]

    def instances_of(self, agent: str) -> list[Instance]:
        """The agent's instances. Those of the replica that wrote its list last come last."""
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

    def _unreachable(self, connectors: Iterable[str]) -> list[str]:
        up = {CONNECTOR_PREFIX + agent for agent in self._reachable}
        return [name for name in connectors if name.startswith(CONNECTOR_PREFIX) and name not in up]

    async def _write(self) -> None:
        mine = [Instance(s.instance, s.agent, self.replica, s.digests, s.taking, s.load) for s in self.sessions]
        await self._presence.publish(mine)
        sizes = Counter[str]()
        for instance in mine:
            sizes[instance.agent] += len(msgspec.json.encode(instance))
        for agent, size in sizes.items():
            self._memory.estimate(agent, f"instances:{self.replica}", size, STALE_AFTER)

    async def _read(self) -> None:
        async with self._reading:
            everyone = [instance for instances in (await self._presence.live()).values() for instance in instances]
            self._by_agent, self.replicas = {}, {instance.replica for instance in everyone}
            for instance in everyone:
                self._by_agent.setdefault(instance.agent, []).append(instance)
        if (reachable := {instance.agent for instance in everyone if instance.taking}) != self._reachable:
            self._reachable = reachable
            for listener in self.listeners:
                listener()


def _encode(written_at: float, instances: list[Instance]) -> bytes:
    return msgspec.json.encode([written_at, instances])


def _decode(field: bytes) -> tuple[float, list[Instance]]:
    return msgspec.json.decode(field, type=tuple[float, list[Instance]])
