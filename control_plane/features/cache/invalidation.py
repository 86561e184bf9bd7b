"""The log of writes that caches must hear of, and the `Cache` service. The rules are in announce.lua and read.lua."""

import asyncio
from collections.abc import AsyncIterator, Container, Sequence
from functools import lru_cache
from typing import Protocol

import grpc
from redis.asyncio import Redis

from agent_reach.catalog.results import MAX_TAGS
from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.core.resilience.cache import digests
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import cache_pb2 as pb
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.memory.memory import MEMBER_BYTES, Memory
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.state.bus import Bus
from control_plane.state.redis import load_script
from control_plane.state.rpc import Refusal, allow

TOPIC = "writes"
START = b"0-0"  # the cursor of a reader that has read nothing
MAX_BEHIND = 1000  # entries; a reader that is further behind is told of a gap

_KEYS = ["reach:{cache}:writes", "reach:{cache}:open"]

MAX_OPEN_MS = 2 * 3600 * 1000
MAX_WRITE_BYTES = 1024 + 40 * MAX_TAGS
PUSH_INTERVAL = 0.02  # writes within this time make one push


class Announcer(Protocol):
    """What it takes to announce a write."""

    @property
    def redis(self) -> Redis: ...

    @property
    def bus(self) -> Bus: ...


async def invalidate(through: Announcer, connector: str, tags: Sequence[str] = ()) -> None:
    """Drops, on every sidecar, the connector's cached results that have one of `tags`, or with none, all of them."""
    await WriteLog(through.redis, through.bus).announce(pb.Write(connector=connector, tags=digests(tags)))


class WriteLog:
    def __init__(self, redis: Redis, bus: Bus) -> None:
        self._bus = bus
        self._announce = load_script(redis, __file__, "announce.lua")
        self._read = load_script(redis, __file__, "read.lua")

    async def announce(self, write: pb.Write, open_for_ms: int = 0) -> None:
        await self._announce(_KEYS, [write.SerializeToString(), open_for_ms, 2 * MAX_BEHIND])
        await self._bus.signal(TOPIC)

    async def read(self, cursor: bytes, connectors: Container[str]) -> tuple[bytes, pb.Writes]:
        """The next cursor, and what has happened to these connectors since this one."""

        def wanted(stored: list[bytes]) -> list[pb.Write]:
            return [write for write in map(pb.Write.FromString, stored) if write.connector in connectors]

        gap, cursor, announced, still_open = await self._read(_KEYS, [cursor, MAX_BEHIND])
        return cursor, pb.Writes(announced=wanted(announced), open=wanted(still_open), gap=bool(gap))


class CacheService:
    def __init__(self, log: WriteLog, bus: Bus, registry: Registry, memory: Memory, fleet: Fleet) -> None:
        self._log, self._bus, self._registry, self._memory, self._fleet = log, bus, registry, memory, fleet

    def cached_for(self, agent: str) -> bytes:
        """The agent's connectors whose results any agent caches. Its sidecars announce their writes to these."""
        version = self._registry.current
        cached = _cached_connectors(version)
        return exact_json.encode([name for name in version.slice_for(agent)["connectors"] if name in cached])

    @allow(Role.AGENT)
    async def announce(self, request: pb.Announcement, caller: Identity) -> pb.Announced:
        if request.write.connector not in self._connectors(caller):
            raise Refusal("This agent has no such connector.", grpc.StatusCode.NOT_FOUND)
        if request.write.ByteSize() > MAX_WRITE_BYTES:
            raise Refusal(f"A write is at most {MAX_WRITE_BYTES} bytes.")
        memory, open_for_ms = self._memory, min(request.open_for_ms, MAX_OPEN_MS)
        if size := open_for_ms and request.write.ByteSize() + MEMBER_BYTES:
            memory.admit(caller.name, size, under_way=True)  # the write's action has been claimed
        memory.estimate(caller.name, exact_json.digest(request.write.SerializeToString()), size, open_for_ms / 1000)
        await self._log.announce(request.write, open_for_ms)
        return pb.Announced()

    @allow(Role.AGENT)
    async def watch_writes(
        self, questions: AsyncIterator[pb.WritesQuestion], caller: Identity
    ) -> AsyncIterator[pb.Writes]:
        cursor, sent, latest = START, pb.Writes(), pb.WritesQuestion()
        with self._bus.watching(TOPIC) as woken:
            listening = asyncio.create_task(_listen(questions, latest, woken))
            try:
                while not self._fleet.closed:
                    asked_at = latest.asked_at  # taken before the read, so that the read answers this question
                    cursor, writes = await self._log.read(cursor, self._connectors(caller))
                    writes.asked_at = asked_at
                    if writes.announced or writes.gap or writes != sent:
                        yield (sent := writes)
                    await asyncio.sleep(PUSH_INTERVAL)
                    await wait_for_event(woken, 1)
            finally:
                listening.cancel()

    def _connectors(self, caller: Identity) -> exact_json.JsonObject:
        return self._registry.current.slice_for(caller.name)["connectors"]  # type: ignore[no-any-return]


async def _listen(questions: AsyncIterator[pb.WritesQuestion], latest: pb.WritesQuestion, woken: asyncio.Event) -> None:
    async for question in questions:
        latest.asked_at = question.asked_at
        woken.set()


@lru_cache(maxsize=1)
def _cached_connectors(version: Version) -> set[str | None]:
    return {each.connector for each in version.catalog.capabilities.values() if each.cache}
