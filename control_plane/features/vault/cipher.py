"""Encrypts the secrets and keys that are stored in Redis, and moves them to a new master key."""

import base64
import re
from collections import Counter
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from redis.asyncio import Redis

from agent_reach.runtime.tokens import SECONDARY_KEY, MasterKey
from control_plane.features.vault.sources import SecretError
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror
from control_plane.state.redis import load_script

_MARK = "sealed:"
_SEALED = re.compile(rf"(?<={_MARK})gAAAAA[\w=-]+".encode())  # how a Fernet token begins

T = TypeVar("T")


class Cipher:
    def __init__(self, master_key: MasterKey, redis: Redis) -> None:
        # Patterns of the strings and hashes that hold encrypted text, as a whole value or inside one, for `rekey`.
        self.stored_under: list[str] = []
        keys = [Fernet(base64.urlsafe_b64encode(key)) for key in master_key.derive_all("storage")]
        self._primary, self._all = keys[0], MultiFernet(keys)
        self._redis = redis
        self._swap = load_script(redis, __file__, "swap.lua")

    def encrypt(self, data: bytes) -> str:
        return _MARK + self._primary.encrypt(data).decode()

    def decrypt(self, sealed: str) -> bytes:
        try:
            return self._all.decrypt(sealed.removeprefix(_MARK))
        except InvalidToken:
            raise SecretError(f"Redis holds data under another master key (give that as {SECONDARY_KEY})") from None

    async def swap(
        self, key: str | bytes, field: str | bytes | None, old: bytes, new: bytes, *, expires: float = 0
    ) -> bool:
        """Replaces a string or a hash's field, unless it has changed. A string keeps its expiry, or takes `expires`."""
        values = [old, new, int(expires * 1000) or ""]
        return bool(await self._swap([key], values if field is None else [*values, field]))

    async def rekey(self) -> Counter[str]:
        """Counts the values that were "rewritten" and those that are "unreadable"."""
        counts = Counter[str]()
        for pattern in self.stored_under:
            async for key in self._redis.scan_iter(pattern, count=1000):
                kind: Any = await self._redis.type(key)
                if kind == b"string":
                    counts += await self._rekey_value(key, None)
                elif kind == b"hash":
                    for field in await self._redis.hkeys(key):
                        counts += await self._rekey_value(key, field)
        return counts

    async def _rekey_value(self, key: bytes, field: str | bytes | None) -> Counter[str]:
        while True:
            old: Any = await (self._redis.get(key) if field is None else self._redis.hget(key, field))
            new, counts = self._rewritten(old or b"")
            if not counts["rewritten"] or await self.swap(key, field, old, new):
                return counts

    def _rewritten(self, value: bytes) -> tuple[bytes, Counter[str]]:
        counts = Counter[str]()

        def rewrite(sealed: re.Match[bytes]) -> bytes:
            with suppress(InvalidToken):
                self._primary.extract_timestamp(sealed[0])  # checks the signature
                return sealed[0]
            with suppress(InvalidToken):
                text = self._all.rotate(sealed[0])
                counts["rewritten"] += 1
                return text
            counts["unreadable"] += 1
            return sealed[0]

        return _SEALED.sub(rewrite, value), counts


class EncryptedMirror(Mirror[str], Generic[T]):
    """A mirrored hash whose values are encrypted."""

    def __init__(self, redis: Redis, bus: Bus, cipher: Cipher, key: str, value_type: type[T]) -> None:
        super().__init__(redis, bus, key, str)
        self._cipher, self._type = cipher, value_type
        self._decrypted: dict[str, tuple[str, T]] = {}
        cipher.stored_under.append(key)

    def get(self, field: str) -> T | None:
        """The field's value. Raises `SecretError` if no master key decrypts it."""
        if (sealed := self.values.get(field)) is None:
            return None
        if field not in self._decrypted or self._decrypted[field][0] != sealed:
            self._decrypted[field] = sealed, msgspec.json.decode(self._cipher.decrypt(sealed), type=self._type)
        return self._decrypted[field][1]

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
