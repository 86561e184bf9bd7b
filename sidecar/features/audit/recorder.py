"""Records calls, and ships the records.

- A record is in the spool before its call is answered.
- A batch is sent until it is acknowledged, and its id makes it arrive once.
- While the spool is full no call may start, so every call that has started has room for its record.
- A call that is refused meanwhile is only counted. The count is itself a record, and so arrives as surely as any.
"""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, unavailable
from agent_reach.core.audit.record import Record, gap_record
from agent_reach.core.audit.secrets import NO_SECRETS
from agent_reach.v1 import audit_pb2_grpc
from sidecar.features.audit.records import record_of
from sidecar.features.audit.spool import Spool, sync
from sidecar.link.link import Link, was_rejected
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.table import Table

BATCH_INTERVAL = 0.1
GAP_INTERVAL = 1.0
CLOSING_TIMEOUT = 2.0

_encode = msgspec.json.Encoder().encode

log = logging.getLogger(__name__)


class SpoolSettings(Protocol):
    @property
    def state_dir(self) -> Path: ...

    @property
    def token_file(self) -> Path: ...

    @property
    def audit_spool_mb(self) -> int: ...


class Recorder:
    def __init__(
        self, settings: SpoolSettings, link: Link, table: Table, notices: Notices, background: Background
    ) -> None:
        self._link, self._table, self._notices = link, table, notices
        self._stub = audit_pb2_grpc.AuditStub(link.channel)
        max_bytes = settings.audit_spool_mb * 2**20
        self.spool = Spool(settings.state_dir / "audit", settings.token_file, max_bytes, self._report_disk)
        self._unrecorded = self._unrecorded_in_all = 0
        self._waiting, self._room = asyncio.Event(), asyncio.Event()
        self._sending = asyncio.Lock()
        self.spool.resume()
        if self.spool.sealed:
            self._waiting.set()
        background.repeat(self._ship)

    @property
    def is_full(self) -> bool:
        return self.spool.full

    async def wait_for_room(self, seconds: float) -> None:
        """Holds a call back while the spool is full. Raises `Failure` if no room comes.

        All who wait go on together, or a flood of newer calls could take the room from the older ones for ever.
        """
        if not self.spool.full:
            return
        if not self._link.within_reach:
            raise unavailable("The control plane is away, and the sidecar has no room for more audit records.")
        self._room.clear()
        try:
            async with asyncio.timeout(seconds):
                await self._room.wait()
        except TimeoutError:
            message, advice = "The sidecar has no room for more audit records.", "Nothing was sent. Try again shortly."
            raise Failure(Code.OVERLOADED, message, advice, retryable=True, retry_after=1) from None

    def record(self, call: Call, answer: Result | Failure) -> None:
        if call.secret_names is NO_SECRETS:  # the runner did not get as far as the catalog, or it was not the runner's
            call.secret_names = self._table.secrets
        try:
            self._append(record_of(call, answer))
        except (ValueError, RecursionError):
            log.exception("A call's audit record cannot be written (trace %s)", call.trace_id)
            self._count_unrecorded(1)

    def record_refusal(self, call: Call, failure: Failure) -> None:
        """For a call that never started, of which there can be any number."""
        if self.spool.full:
            self._count_unrecorded(1)
        else:
            self.record(call, failure)

    async def close(self) -> None:
        self._record_gap()
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(CLOSING_TIMEOUT):
                self.spool.seal()
                while self.spool.sealed:
                    await self._send_oldest()
        self.spool.seal()
        await self._make_durable()
        if lost := sum(batch.records for batch in self.spool.sealed if batch.path is None):
            log.error("%d audit records are lost, as neither the control plane nor the disk took them", lost)

    def _append(self, record: Record) -> None:
        self.spool.append(_encode(record) + b"\n")
        self._waiting.set()

    def _count_unrecorded(self, calls: int) -> None:
        if calls and not self._unrecorded:
            asyncio.get_running_loop().call_later(GAP_INTERVAL, self._record_gap)
        self._unrecorded += calls

    def _record_gap(self) -> None:
        if calls := self._unrecorded:
            log.error("%d calls left no audit record", calls)
            self._unrecorded, self._unrecorded_in_all = 0, self._unrecorded_in_all + calls
            self._append(gap_record(self._link.name, calls, self._unrecorded_in_all, time.time()))

    def _report_disk(self, error: OSError) -> None:
        message = f"The spool cannot be used, so audit records wait in memory, where a crash loses them: {error}."
        self._notices.post("audit", f"{self._link.name} spool", message)

    async def _ship(self) -> None:
        await self._waiting.wait()
        if not self.spool.sealed:
            await asyncio.sleep(BATCH_INTERVAL)
        try:
            if not self.spool.sealed and self._link.connected:
                self.spool.seal()
            await self._send_oldest()
        except Failure:
            await self._make_durable()
            await asyncio.sleep(BATCH_INTERVAL)
        if not (self.spool.sealed or self.spool.open):
            self._waiting.clear()

    async def _send_oldest(self) -> None:
        async with self._sending:
            if not self._link.connected:
                raise unavailable("The control plane is away.")
            if batch := self.spool.oldest():
                try:
                    await self._link.call(self._stub.Append, batch)
                except Failure as failure:
                    if not was_rejected(failure):
                        raise
                    await self._send_sound_part()
                else:
                    self.spool.remove_oldest()
            elif self.spool.sealed:
                self.spool.seal()  # or newer records would wait behind it
                raise unavailable("The spool cannot be read.")
        if not self.spool.full:
            self._room.set()

    async def _send_sound_part(self) -> None:
        """One malformed record makes the control plane refuse its whole batch."""
        sound, damaged = self.spool.salvage()
        if sound and damaged:
            await self._link.call(self._stub.Append, sound)
        self.spool.set_aside()
        self._count_unrecorded(damaged)

    async def _make_durable(self) -> None:
        """For records that have to wait."""
        self.spool.leave_memory()
        if paths := self.spool.take_unsynced():
            await asyncio.to_thread(sync, paths)
