"""Which replicas are alive, and what each of them holds.

Each replica keeps writing its own field of a Redis hash, stamped with Redis's time. A replica that has died stops
writing, and the first reader to find its field stale removes it.
"""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from redis.asyncio import Redis

from control_plane.state.connecting import FORMAT
from control_plane.state.redis import server_time

T = TypeVar("T")

STALE_AFTER = 6.0


class Presence(Generic[T]):
    """`encode` and `decode` turn a field's time of writing and its value into bytes, and back."""

    def __init__(
        self, redis: Redis, key: str, encode: Callable[[float, T], bytes], decode: Callable[[bytes], tuple[float, T]]
    ) -> None:
        self.replica = f"{secrets.token_hex(8)}:{FORMAT}"  # the name of a replica of format 1 has no format
        self._redis, self._key, self._encode, self._decode = redis, key, encode, decode
        self._writing = asyncio.Lock()  # or an older value could land last

    async def publish(self, value: T) -> None:
        """Call well within every `STALE_AFTER` seconds."""
        async with self._writing:
            await self._redis.hset(self._key, self.replica, self._encode(await server_time(self._redis), value))

    async def withdraw(self) -> None:
        await self._redis.hdel(self._key, self.replica)

    async def live(self) -> dict[str, T]:
        """Each live replica's value, by its name. The value that was written last comes last."""
        listed = await self._listed()
        if stale := [name for name, age, _ in listed if age > STALE_AFTER]:
            await self._redis.hdel(self._key, *stale)
        return {name: value for name, _, value in listed if name not in stale}

    async def ages_of_older_replicas(self) -> list[float]:
        """For each listed replica that cannot read this release's format, the seconds since it last wrote."""
        return [age for name, age, _ in await self._listed() if int(name.partition(":")[2] or 1) < FORMAT]

    async def _listed(self) -> list[tuple[str, float, T]]:
        stored: Any = await self._redis.hgetall(self._key)
        now = await server_time(self._redis) if stored else 0.0
        fields = sorted(((name, *self._decode(field)) for name, field in stored.items()), key=lambda each: each[1])
        return [(name.decode(), now - written, value) for name, written, value in fields]
