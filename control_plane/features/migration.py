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

from redis.exceptions import RedisError

from control_plane.app.core import Core
from control_plane.features.actions import keyspace
from control_plane.features.fleet.roster import ages_of_older_replicas, is_stale
from control_plane.features.queues.queues import is_sealed_line, line_of
from control_plane.state.connecting import FORMAT, FORMAT_KEY
from control_plane.state.redis import SOCKET_TIMEOUT
from control_plane.state.seal import Seal, is_marked

UNFINISHED = "reach:{meta}:migrating"  # so that a successor finishes what a killed replica began
INTERVAL = 0.5
QUIET_LOOKS = 8  # in a row, since after an outage of Redis a live replica takes seconds to show itself again
LANDED_AFTER = 3 * SOCKET_TIMEOUT

log = logging.getLogger(__name__)


async def install(core: Core) -> None:
    stored, unfinished = await core.redis.mget(FORMAT_KEY, UNFINISHED)
    core.vault.format = int(stored or FORMAT)
    if core.vault.format == FORMAT and not unfinished:
        return
    if core.vault.format == FORMAT or not await ages_of_older_replicas(core.redis):
        await _migrate(core)
    else:
        log.info("Writing Redis's format %d until the last replica of the earlier release has gone", core.vault.format)
    core.background.spawn(_finish(core))


async def _finish(core: Core) -> None:
    while True:
        try:
            if core.vault.format < FORMAT:
                await _outlast_older_replicas(core)
                await _migrate(core)
            await asyncio.sleep(LANDED_AFTER)
            await _migrate(core)
            await core.redis.delete(UNFINISHED)
        except RedisError as error:
            log.warning("The migration to format %d waits for Redis: %s", FORMAT, error)
            await asyncio.sleep(SOCKET_TIMEOUT)
        else:
            return log.info("Redis is migrated to format %d", FORMAT)


async def _outlast_older_replicas(core: Core) -> None:
    quiet = 0
    while quiet < QUIET_LOOKS and int(await core.redis.get(FORMAT_KEY) or FORMAT) < FORMAT:
        await asyncio.sleep(INTERVAL)
        quiet = quiet + 1 if all(map(is_stale, await ages_of_older_replicas(core.redis))) else 0


async def _migrate(core: Core) -> None:
    log.info("Migrating Redis to format %d", FORMAT)
    await core.redis.mset({FORMAT_KEY: FORMAT, UNFINISHED: 1})
    core.vault.format = FORMAT
    actions, events = await core.vault.seal("actions"), await core.vault.seal("events")
    await _rewrite(core, keyspace.approval("*"), (b"request", b"note"), lambda value: _encrypted(actions, value))
    await _rewrite(core, keyspace.claim("*"), (b"entry",), lambda value: _encrypted(actions, value))
    await _rewrite(core, "reach:{queue:*}:meta", (b"position",), lambda value: _encrypted(events, value))
    await _rewrite(core, "reach:{queue:*}:group:*", (b"about",), lambda value: _line(events, value))
    async for key in core.redis.scan_iter("reach:{queue:*}:dead", count=1000):
        await _rewrite_dead_letters(core, events, key)


def _encrypted(seal: Seal, value: bytes) -> bytes:
    return value if is_marked(value) else seal.close_marked(value)


def _line(seal: Seal, line: bytes) -> bytes:
    return line if is_sealed_line(line) else line_of(seal, line)


async def _rewrite(core: Core, pattern: str, fields: tuple[bytes, ...], change: Callable[[bytes], bytes]) -> None:
    async for key in core.redis.scan_iter(pattern, count=1000):
        values: Any = await core.redis.hmget(key, fields)
        for field, old in zip(fields, values, strict=True):
            if old and (new := change(old)) != old:
                await core.vault.cipher.swap(key, field, old, new)


async def _rewrite_dead_letters(core: Core, seal: Seal, key: bytes) -> None:
    async for field, old in core.redis.hscan_iter(key):
        time, about, reason, data = old.split(b"\n", 3)
        new = b"\n".join([time, _line(seal, about), _line(seal, reason), _encrypted(seal, data)])
        if new != old and await core.vault.cipher.swap(key, field, old, new):
            await core.redis.hincrby(key.removesuffix(b"dead") + b"meta", "dead", len(new) - len(old))
