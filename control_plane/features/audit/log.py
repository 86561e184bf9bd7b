"""The audit database, for the event loop. Writes and reads have threads of their own, and so hold up nothing else."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from agent_reach.core.audit.record import Record
from control_plane.features.audit.database import Database, reachable
from control_plane.features.audit.search import pattern_for
from control_plane.features.audit.store import AuditStore
from control_plane.features.inbox.alarms import Alarm
from control_plane.state.rpc import Refusal

T = TypeVar("T")

MAINTENANCE_INTERVAL = 5.0
STUCK_AFTER = 10.0  # the log is stuck once batches have waited this long and none was stored
# A failure counts for this long unless a batch is stored, because its sender may try again on another replica.
FAILURE_LASTS = 30.0

UNWRITABLE = Alarm(
    "audit_store",
    "the audit database",
    "The audit database cannot be written: it is away, or its disk is full. The control plane's log has the cause. "
    "Records wait in the sidecars' spools and in Redis, and calls are refused once they have no room there.",
)


class AuditLog:
    """The methods raise `Refusal` while the database is away."""

    def __init__(self, database: Database, cleanup: AsyncExitStack) -> None:
        self.store = AuditStore(database)
        self.listeners: list[Callable[[str, Sequence[Record]], None]] = []  # called with each stored batch
        cleanup.callback(self.store.engine.dispose)
        self._writer = cleanup.enter_context(ThreadPoolExecutor(1, "audit"))  # SQLite takes one writer at a time
        self._readers = cleanup.enter_context(ThreadPoolExecutor(2, "audit-reader"))
        self._waiting, self._progress, self._failing_until = 0, 0.0, 0.0

    @property
    def is_failing(self) -> bool:
        """Whether records cannot be stored just now."""
        now = time.monotonic()
        return now < self._failing_until or (self._waiting > 0 and now - self._progress > STUCK_AFTER)

    async def append(self, agent: str, batch_id: str, records: Sequence[Record]) -> None:
        """Stores a batch, unless it is stored already."""
        if not self._waiting:
            self._progress = time.monotonic()
        self._waiting += 1
        try:
            await _on(self._writer, self.store.append, agent, batch_id, records)
        except Refusal:
            self._failing_until = time.monotonic() + FAILURE_LASTS
            raise
        finally:
            self._waiting -= 1
        self._progress, self._failing_until = time.monotonic(), 0.0
        for listener in self.listeners:
            listener(agent, records)

    async def fold(self) -> None:
        """Brings the tallies up to date."""
        while await _on(self._writer, self.store.fold):
            pass

    async def prune(self, before_us: int) -> None:
        """Deletes what is older, a little at a time, so that batches are stored in between."""
        while await _on(self._writer, self.store.prune, before_us):
            pass

    async def maintain(self, retention_us: int) -> None:
        """Folds and prunes once, and rests. Every replica does this, since each may have a SQLite file of its own."""
        self.store.retention_us = retention_us
        with suppress(Refusal):
            await self.fold()
            await self.prune(self.store.kept_since_us)
        await asyncio.sleep(MAINTENANCE_INTERVAL)

    async def pattern_for(self, typed: str) -> str:
        """What a capability's name means, as someone has typed it into a filter."""
        return typed if self.store.is_known(typed) else await self.read(pattern_for, self.store.engine, typed)

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        return await _on(self._readers, work, *arguments)


async def _on(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
    with reachable():
        return await asyncio.wrap_future(threads.submit(work, *arguments))
