"""A mirrored hash whose values are encrypted."""

from typing import Generic, TypeVar

import msgspec
from redis.asyncio import Redis

from control_plane.features.vault.cipher import Cipher
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror

T = TypeVar("T")


class Sealed(Mirror[str], Generic[T]):
    def __init__(self, redis: Redis, bus: Bus, cipher: Cipher, key: str, value_type: type[T]) -> None:
        super().__init__(redis, bus, key, str)
        self._cipher, self._type = cipher, value_type
        self._opened: dict[str, tuple[str, T]] = {}
        cipher.stored_under.append(key)

    def get(self, field: str) -> T | None:
        """Raises `SecretError` if no master key opens it."""
        if (sealed := self.values.get(field)) is None:
            return None
        if field not in self._opened or self._opened[field][0] != sealed:
            self._opened[field] = sealed, msgspec.json.decode(self._cipher.decrypt(sealed), type=self._type)
        return self._opened[field][1]

    async def reload(self) -> None:
        await self._refresh()

    async def store(self, field: str, value: T) -> None:
        await self.put(field, self._seal(value))

    async def store_instead_of(self, field: str, old: T | None, new: T) -> None:
        """Does nothing if the field has come to hold something else. It is safe to repeat."""
        while True:
            await self.reload()
            if self.get(field) not in (old, None):
                return
            if await self.put_if_unchanged(field, self._seal(new)):
                return

    def _seal(self, value: T) -> str:
        return self._cipher.encrypt(msgspec.json.encode(value))
