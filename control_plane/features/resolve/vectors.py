"""The catalog's vectors, kept in Redis by model and by the hash of their text. One replica at a time makes them."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from redis.asyncio import Redis

from agent_reach.catalog.model import Catalog
from agent_reach.common.background import wait_for_event
from agent_reach.core.search.candidates import findable
from agent_reach.core.search.passages import key_of, texts_by_key, to_embed
from agent_reach.runtime.embedding.embedder import Embedder, ModelError
from agent_reach.runtime.offload import in_background
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror

PUBLISH_INTERVAL = 2.0
RECHECK_INTERVAL, RETRY_INTERVAL = 3600.0, 5.0
ABANDONED_AFTER = 30 * 86400  # the vectors of a model that is no longer used
SPARE = 20_000  # vectors of texts that have left the catalog, kept in case they return

log = logging.getLogger(__name__)


class Progress(msgspec.Struct, frozen=True):
    version: int = 0  # of the catalog
    done: int = 0
    total: int = 0
    fault: str = ""
    revision: str = ""


class CatalogVectors:
    def __init__(self, redis: Redis, bus: Bus, registry: Registry) -> None:
        self.progress = Mirror(redis, bus, "reach:{resolve}:progress", Progress)  # by model
        self._redis, self._registry = redis, registry
        self._changed = asyncio.Event()
        registry.listeners.append(self._changed.set)

    async def of(self, model: str, catalog: Catalog, names: Iterable[str]) -> dict[bytes, bytes]:
        """The vectors of these capabilities that are ready, by key."""
        keys = [key_of(text) for name in names for text in to_embed(name, catalog.capabilities[name])]
        vectors: Any = await self._redis.hmget(_key(model), keys) if keys else []
        return {key: vector for key, vector in zip(keys, vectors, strict=True) if vector is not None}

    async def keep_embedded(self, embedder: Embedder) -> None:
        while True:
            self._changed.clear()
            finished = await self._catch_up(embedder)
            await wait_for_event(self._changed, RECHECK_INTERVAL if finished else RETRY_INTERVAL)

    async def _catch_up(self, embedder: Embedder) -> bool:
        version, store = self._registry.current, _key(embedder.model)
        texts = await in_background(lambda: texts_by_key(findable(version.catalog)))
        stored: Any = set(await self._redis.hkeys(store))
        if len(spare := stored - texts.keys()) > SPARE:
            await self._redis.hdel(store, *spare)
        missing = [key for key in texts if key not in stored]

        async def publish(fault: str = "") -> float:
            progress = Progress(version.number, len(texts) - len(missing), len(texts), fault, secrets.token_hex(6))
            await self._redis.expire(store, ABANDONED_AFTER)
            await self.progress.put(embedder.model, progress)
            return time.monotonic()

        published = await publish()
        while missing and not self._changed.is_set():
            batch = missing[-embedder.batch :]
            try:
                vectors = await embedder.passages([texts[key] for key in batch])
            except ModelError as error:
                log.warning("The catalog cannot be embedded: %s", error)
                await publish(str(error))
                return False
            await self._redis.hset(store, mapping=dict(zip(batch, vectors, strict=True)))
            del missing[-len(batch) :]
            if not missing or time.monotonic() - published > PUBLISH_INTERVAL:
                published = await publish()
        return True


def _key(model: str) -> str:
    return f"reach:{{resolve}}:vectors:{model}"
