"""Catalog versions in Redis. A version lists its parts by digest, so that an unchanged part is stored once.

A part's origins are kept beside it, and are no part of its digest: a comment that moves a line makes no new version.
"""

from itertools import chain
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.catalog.origins import Origins
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.runtime.offload import in_background
from control_plane.state.redis import load_script

HEAD, VERSIONS, PARTS = (f"reach:{{catalog}}:{name}" for name in ("head", "versions", "parts"))
VERSIONS_KEPT = 50

_ORIGINS = ":origins"
_decode_origins = msgspec.json.Decoder(Origins).decode


class Manifest(msgspec.Struct, frozen=True):
    number: int = 0  # zero before the first apply
    parts: dict[str, str] = {}  # each part's digest, by name
    parent: int = 0  # where a rollback goes
    time: float = 0.0
    author: str = ""
    change: str = ""
    mounted: tuple[str, ...] = ()  # the parts that follow files


class CatalogStore:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._commit = load_script(redis, __file__, "commit.lua")

    async def head(self) -> tuple[Manifest, bytes]:
        """The current version, and the text by which `commit` recognises it."""
        stored: Any = await self._redis.get(HEAD)
        return (msgspec.json.decode(stored, type=Manifest), stored) if stored else (Manifest(), b"")

    async def history(self) -> list[Manifest]:
        """The versions that are kept, newest first."""
        manifests = [msgspec.json.decode(stored, type=Manifest) for stored in await self._redis.hvals(VERSIONS)]
        return sorted(manifests, key=lambda manifest: -manifest.number)

    async def part(self, digest: str) -> JsonObject:
        stored = await self._redis.hget(PARTS, digest)
        if stored is None:
            raise RedisError(f"The catalog part {digest} is missing from Redis")
        return await in_background(exact_json.loads, stored)  # type: ignore[no-any-return]

    async def origins(self, manifest: Manifest) -> Origins:
        fields = [digest + _ORIGINS for digest in manifest.parts.values()]
        merged: Origins = {}
        for stored in filter(None, await self._redis.hmget(PARTS, fields) if fields else ()):
            for section, entries in (await in_background(_decode_origins, stored)).items():
                merged.setdefault(section, {}).update(entries)
        return merged

    async def keep_origins(self, digest: str, origins: Origins) -> None:
        if origins:
            await self._redis.hset(PARTS, digest + _ORIGINS, msgspec.json.encode(origins))
        else:
            await self._redis.hdel(PARTS, digest + _ORIGINS)

    async def commit(self, base: bytes, manifest: Manifest, new_parts: dict[str, bytes]) -> bool:
        """False, and nothing is stored, if the head is no longer `base`."""
        forgotten = manifest.number - VERSIONS_KEPT
        history = [manifest, *await self.history()]
        used = {digest for kept in history if kept.number > forgotten for digest in kept.parts.values()}
        unused = {digest for old in history for digest in old.parts.values()} - used
        unused |= {digest + _ORIGINS for digest in unused}
        parts = chain.from_iterable((dict.fromkeys(unused, b"") | new_parts).items())
        arguments = [base, msgspec.json.encode(manifest), manifest.number, forgotten, *parts]
        return bool(await self._commit([HEAD, VERSIONS, PARTS], arguments))
