"""A small Redis hash of which every replica keeps a copy.

Each change to a field is stamped. A replica that holds a later stamp than Redis does puts that change back, so a pause,
a revocation or a rotated secret outlives a failover or a crash that lost it.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from redis.asyncio import Redis

from control_plane.state.bus import Bus
from control_plane.state.redis import load_script

T = TypeVar("T")


class Mirror(Generic[T]):
    """Values are stored as JSON. `listeners` are called after each change."""

    def __init__(self, redis: Redis, bus: Bus, key: str, value_type: type[T]) -> None:
        self.values: dict[str, T] = {}
        self.listeners: list[Callable[[], None]] = []
        self._redis, self._bus, self._key = redis, bus, key
        self._keys = [key, f"{key}:stamps"]
        self._change = load_script(redis, __file__, "mirror.lua")
        self._decoder = msgspec.json.Decoder(value_type)
        self._stored: dict[bytes, bytes] = {}
        self._stamps: dict[bytes, int] = {}
        self._reading = asyncio.Lock()  # or a slow, older read could land last
        bus.follow(key, self._refresh)

    async def put(self, field: str, value: T) -> None:
        await self._change(self._keys, [field, msgspec.json.encode(value), ""])
        await self._bus.signal(self._key)

    async def put_if_unchanged(self, field: str, value: T) -> bool:
        """False, and nothing is stored, if Redis holds something other than this replica last read."""
        expected = self._stored.get(field.encode(), b"")
        if stored := bool(await self._change(self._keys, [field, msgspec.json.encode(value), "", expected])):
            await self._bus.signal(self._key)
        return stored

    async def remove(self, *fields: str) -> bool:
        removed = [await self._change(self._keys, [field, "", ""]) for field in fields]
        await self._bus.signal(self._key)
        return any(removed)

    async def _refresh(self) -> None:
        async with self._reading:
            stored, stamps = await self._read()
            # An earlier release stamps nothing. Its missing field counts as removed, unless the whole hash is gone.
            while lost := [field for field, stamp in self._stamps.items() if stamp > stamps.get(field, bool(stored))]:
                for field in lost:
                    await self._change(self._keys, [field, self._stored.get(field, b""), self._stamps[field]])
                stored, stamps = await self._read()
        self._stamps = stamps
        if stored != self._stored:
            self._stored = stored
            self.values = {field.decode(): self._decoder.decode(value) for field, value in stored.items() if field}
            for listener in self.listeners:
                listener()

    async def _read(self) -> tuple[dict[bytes, bytes], dict[bytes, int]]:
        """The values and their stamps. Stamps are read first, so no value is older than its stamp. No stamp is 1."""
        pipeline: Any = self._redis.pipeline(transaction=False)  # one server answers both reads
        stamps, stored = await pipeline.hgetall(self._keys[1]).hgetall(self._key).execute()
        return stored, {field: int(stamps.get(field, 1)) for field in stored.keys() | stamps.keys() if field}
