"""The writes that caches must hear of, in Redis. The rules are in announce.lua and read.lua."""

from collections.abc import Container, Sequence

from redis.asyncio import Redis

from agent_reach.core.resilience.cache import digests
from agent_reach.v1 import cache_pb2 as pb
from control_plane.app.core import Core
from control_plane.state.bus import Bus
from control_plane.state.redis import load_script

TOPIC = "writes"
START = b"0-0"  # the cursor of a reader that has read nothing
MAX_BEHIND = 1000  # entries; a reader that is further behind is told of a gap

_KEYS = ["reach:{cache}:writes", "reach:{cache}:open"]


async def invalidate(core: Core, connector: str, tags: Sequence[str] = ()) -> None:
    """Drops, on every sidecar, the connector's cached results that have one of `tags`, or with none, all of them."""
    await WriteLog(core.redis, core.bus).announce(pb.Write(connector=connector, tags=digests(tags)))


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
