"""Brings what an earlier release left in Redis to this release's format, before anything reads it.

Format 1 kept approvals, actions' audit records, results and events in the clear. What waits for a person, or never
expires, is encrypted here. The rest is read as it is until it expires. Each step may be repeated, by any replica.
"""

import logging
from collections.abc import Callable
from typing import Any

from control_plane.actions import keyspace
from control_plane.actions.seal import Seal, is_marked
from control_plane.core import Core
from control_plane.queues.queues import line_of
from control_plane.state.connecting import FORMAT, FORMAT_KEY

log = logging.getLogger(__name__)


async def install(core: Core) -> None:
    if int(await core.redis.get(FORMAT_KEY) or FORMAT) == FORMAT:
        return
    log.info("Migrating Redis to format %d", FORMAT)
    actions, events = await core.vault.seal("actions"), await core.vault.seal("events")
    await _rewrite(core, keyspace.approval("*"), (b"request", b"note"), lambda value: _encrypted(actions, value))
    await _rewrite(core, keyspace.claim("*"), (b"entry",), lambda value: _encrypted(actions, value))
    await _rewrite(core, "reach:{queue:*}:meta", (b"position",), lambda value: _encrypted(events, value))
    await _rewrite(core, "reach:{queue:*}:group:*", (b"about",), lambda value: _about(events, value))
    async for key in core.redis.scan_iter("reach:{queue:*}:dead", count=1000):
        await _rewrite_dead_letters(core, events, key)
    await core.redis.set(FORMAT_KEY, FORMAT)


def _encrypted(seal: Seal, value: bytes) -> bytes:
    return value if is_marked(value) else seal.close_marked(value)


def _about(seal: Seal, about: bytes) -> bytes:
    return line_of(seal, about) if about.startswith(b"{") else about


async def _rewrite(core: Core, pattern: str, fields: tuple[bytes, ...], change: Callable[[bytes], bytes]) -> None:
    async for key in core.redis.scan_iter(pattern, count=1000):
        values: Any = await core.redis.hmget(key, fields)
        for field, old in zip(fields, values, strict=True):
            if old:
                await core.vault.cipher.swap(key, field, old, change(old))


async def _rewrite_dead_letters(core: Core, seal: Seal, key: bytes) -> None:
    async for field, old in core.redis.hscan_iter(key):
        time, about, reason, data = old.split(b"\n", 3)
        if about.startswith(b"{"):
            new = b"\n".join([time, line_of(seal, about), line_of(seal, reason), _encrypted(seal, data)])
            if await core.vault.cipher.swap(key, field, old, new):
                await core.redis.hincrby(key.removesuffix(b"dead") + b"meta", "dead", len(new) - len(old))
