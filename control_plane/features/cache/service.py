"""The `Cache` service, and the topic that tells a sidecar which of its writes to announce."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import grpc

from agent_reach.catalog.results import MAX_TAGS
from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import cache_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.cache.log import START, TOPIC, WriteLog
from control_plane.features.memory.memory import MEMBER_BYTES
from control_plane.state.rpc import Refusal, allow

MAX_OPEN_MS = 2 * 3600 * 1000
MAX_WRITE_BYTES = 1024 + 40 * MAX_TAGS
PUSH_INTERVAL = 0.02  # the writes within it make one push


async def install(core: Core) -> None:
    cached: set[str | None] = set()

    def catalog_changed() -> None:
        cached.clear()
        cached.update(each.connector for each in core.registry.current.catalog.capabilities.values() if each.cache)
        core.fleet.changed("cached")

    def cached_for(agent: str) -> bytes:
        connectors = core.registry.current.slice_for(agent)["connectors"]
        return exact_json.encode([name for name in connectors if name in cached])

    core.fleet.add_topic("cached", cached_for)
    core.registry.listeners.append(catalog_changed)
    core.services.add(pb, "Cache", CacheService(core))


@dataclass(eq=False)
class _Watcher:
    asked_at: float = 0.0
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class CacheService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._log = WriteLog(core.redis, core.bus)
        self._watchers: set[_Watcher] = set()
        core.bus.follow(TOPIC, self._wake)

    @allow(Role.AGENT)
    async def announce(self, request: pb.Announcement, caller: Identity) -> pb.Announced:
        if request.write.connector not in self._connectors(caller):
            raise Refusal("This agent has no such connector.", grpc.StatusCode.NOT_FOUND)
        if request.write.ByteSize() > MAX_WRITE_BYTES:
            raise Refusal(f"A write is at most {MAX_WRITE_BYTES} bytes.")
        memory, open_for_ms = self._core.memory, min(request.open_for_ms, MAX_OPEN_MS)
        if size := open_for_ms and request.write.ByteSize() + MEMBER_BYTES:
            memory.admit(caller.name, size, under_way=True)  # its action has been claimed
        memory.estimate(caller.name, exact_json.digest(request.write.SerializeToString()), size, open_for_ms / 1000)
        await self._log.announce(request.write, open_for_ms)
        return pb.Announced()

    @allow(Role.AGENT)
    async def watch_writes(
        self, questions: AsyncIterator[pb.WritesQuestion], caller: Identity
    ) -> AsyncIterator[pb.Writes]:
        watcher, cursor, sent = _Watcher(), START, pb.Writes()
        self._watchers.add(watcher)
        listening = asyncio.create_task(_listen(watcher, questions))
        try:
            while not self._core.fleet.closed:
                asked_at = watcher.asked_at  # before the read, which then answers it
                cursor, writes = await self._log.read(cursor, self._connectors(caller))
                writes.asked_at = asked_at
                if writes.announced or writes.gap or writes != sent:
                    yield (sent := writes)
                await asyncio.sleep(PUSH_INTERVAL)
                await wait_for_event(watcher.wake, 1)
        finally:
            listening.cancel()
            self._watchers.discard(watcher)

    def _connectors(self, caller: Identity) -> exact_json.JsonObject:
        return self._core.registry.current.slice_for(caller.name)["connectors"]  # type: ignore[no-any-return]

    async def _wake(self) -> None:
        for watcher in self._watchers:
            watcher.wake.set()


async def _listen(watcher: _Watcher, questions: AsyncIterator[pb.WritesQuestion]) -> None:
    async for question in questions:
        watcher.asked_at = question.asked_at
        watcher.wake.set()
