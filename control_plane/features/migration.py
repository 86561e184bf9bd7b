"""Brings what an earlier release left in Redis to this release's format, once no replica of that release is left.

Until then this replica writes the earlier format, and it reads both. Raising the format in Redis tells every other
replica to switch, and keeps the earlier release from starting. Replicas learn of it at different times, so each
rewrites what is stored after its own switch, and again once all writes of the earlier format have landed.

Format 1 kept approvals, actions' audit records, results and events in the clear. What waits for a person, or never
expires, is encrypted here. The rest is read as it is until it expires. Each step may be repeated, by any replica.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background
from control_plane.features.actions import keyspace
from control_plane.features.queues.queues import is_sealed_line, line_of
from control_plane.features.vault.vault import Vault
from control_plane.state.connecting import FORMAT, FORMAT_KEY
from control_plane.state.presence import STALE_AFTER, Presence
from control_plane.state.redis import SOCKET_TIMEOUT
from control_plane.state.seal import Seal, is_marked

UNFINISHED = "reach:{meta}:migrating"  # lets a successor finish the migration of a replica that was killed
INTERVAL = 0.5
# After an outage of Redis a live replica takes seconds to show itself, so this many looks in a row must find none.
QUIET_LOOKS = 8
LANDED_AFTER = 3 * SOCKET_TIMEOUT

log = logging.getLogger(__name__)


class Migration:
    def __init__(self, redis: Redis, vault: Vault, presence: Presence[bytes]) -> None:
        self._redis, self._vault, self._presence = redis, vault, presence

    async def start(self, background: Background) -> None:
        """Sets the format that the vault writes, and migrates at once if no older replica is listed."""
        stored, unfinished = await self._redis.mget(FORMAT_KEY, UNFINISHED)
        written = self._vault.format = int(stored or FORMAT)
        if written == FORMAT and not unfinished:
            return
        if written == FORMAT or not await self._presence.ages_of_older_replicas():
            await self._migrate()
        else:
            log.info("Writing Redis's format %d until the last replica of the earlier release has gone", written)
        background.spawn(self._finish())

    async def _finish(self) -> None:
        while True:
            try:
                if self._vault.format < FORMAT:
                    await self._outlast_older_replicas()
                    await self._migrate()
                await asyncio.sleep(LANDED_AFTER)
                await self._migrate()
                await self._redis.delete(UNFINISHED)
            except RedisError as error:
                log.warning("The migration to format %d waits for Redis: %s", FORMAT, error)
                await asyncio.sleep(SOCKET_TIMEOUT)
            else:
                return log.info("Redis is migrated to format %d", FORMAT)

    async def _outlast_older_replicas(self) -> None:
        quiet = 0
        while quiet < QUIET_LOOKS and int(await self._redis.get(FORMAT_KEY) or FORMAT) < FORMAT:
            await asyncio.sleep(INTERVAL)
            ages = await self._presence.ages_of_older_replicas()
            quiet = quiet + 1 if all(age > STALE_AFTER for age in ages) else 0

    async def _migrate(self) -> None:
        log.info("Migrating Redis to format %d", FORMAT)
        await self._redis.mset({FORMAT_KEY: FORMAT, UNFINISHED: 1})
        self._vault.format = FORMAT
        actions, events = await self._vault.seal("actions"), await self._vault.seal("events")
        await self._rewrite(keyspace.approval("*"), (b"request", b"note"), lambda value: _encrypted(actions, value))
        await self._rewrite(keyspace.claim("*"), (b"entry",), lambda value: _encrypted(actions, value))
        await self._rewrite("reach:{queue:*}:meta", (b"position",), lambda value: _encrypted(events, value))
        await self._rewrite("reach:{queue:*}:group:*", (b"about",), lambda value: _line(events, value))
        async for key in self._redis.scan_iter("reach:{queue:*}:dead", count=1000):
            await self._rewrite_dead_letters(events, key)

    async def _rewrite(self, pattern: str, fields: tuple[bytes, ...], change: Callable[[bytes], bytes]) -> None:
        async for key in self._redis.scan_iter(pattern, count=1000):
            values: Any = await self._redis.hmget(key, fields)
            for field, old in zip(fields, values, strict=True):
                if old and (new := change(old)) != old:
                    await self._vault.cipher.swap(key, field, old, new)

    async def _rewrite_dead_letters(self, seal: Seal, key: bytes) -> None:
        async for field, old in self._redis.hscan_iter(key):
            time, about, reason, data = old.split(b"\n", 3)
            new = b"\n".join([time, _line(seal, about), _line(seal, reason), _encrypted(seal, data)])
            if new != old and await self._vault.cipher.swap(key, field, old, new):
                await self._redis.hincrby(key.removesuffix(b"dead") + b"meta", "dead", len(new) - len(old))


def _encrypted(seal: Seal, value: bytes) -> bytes:
    return value if is_marked(value) else seal.encrypt_marked(value)


def _line(seal: Seal, line: bytes) -> bytes:
    return line if is_sealed_line(line) else line_of(seal, line)
