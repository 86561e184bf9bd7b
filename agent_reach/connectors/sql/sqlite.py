"""SQLite. Each connection has a thread, so that a slow statement never holds up the event loop.

Handing work to that thread costs more than most queries do. So a query that was quick the last time is first tried on
the event loop, where it waits for no lock and is interrupted once it has stopped being quick.
"""

import asyncio
import math
import sqlite3
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Literal

from cachetools import FIFOCache

from agent_reach.common.exact_json import Json, fits_float
from agent_reach.common.failure import invalid_params
from agent_reach.connectors.base import Credential
from agent_reach.connectors.sql.session import StatementError, Work, rows_affected
from agent_reach.connectors.sql.values import as_scalar
from agent_reach.replies.values import bytes_value, exact_number

_LOCK_WAIT_MS = 2000  # short, because nothing can interrupt a wait for a lock
# Steps between looks at the clock. In the thread each look waits for the interpreter's lock, so they are few.
_STEPS_ON_LOOP, _STEPS_IN_THREAD = 100, 50_000
_QUICK = 0.001  # seconds
_REMEMBERED_QUERIES = 256

# SQLite runs inside the sidecar, and has only one limit on its memory for the whole process.
MAX_HEAP_BYTES = 128 * 2**20
_LACKS: dict[str, Literal["table", "column"]] = {"no such table": "table", "no such column": "column"}


async def connect(url: str, credential: Credential | None) -> "SqliteSession":
    return SqliteSession(Path(url.removeprefix("sqlite:///")).absolute())


class SqliteSession:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode = path.stat().st_ino
        try:
            self._database = sqlite3.connect(
                f"{path.as_uri()}?mode=rw", timeout=0, uri=True, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise ConnectionError(str(error)) from None
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._is_busy = self._is_spent = False
        self._stop_at = math.inf
        self._quick: FIFOCache[str, None] = FIFOCache(_REMEMBERED_QUERIES)
        self._writes = True
        self._database.execute("pragma foreign_keys = on")
        self._database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)

    def is_usable(self) -> bool:
        try:
            # A file that was replaced would otherwise be read in its old state for ever.
            is_free = not (self._is_busy or self._is_spent or self._database.in_transaction)
            return is_free and self._path.stat().st_ino == self._inode
        except OSError:
            return False

    async def ping(self) -> None:
        """A file has no connection to lose."""

    async def run(self, work: Work) -> Json:
        values = [_bindable(as_scalar(value)) for value in work.values]
        self._is_spent = work.ad_hoc
        if work.text in self._quick and not (work.writes or work.ad_hoc):
            self._stop_at = time.monotonic() + _QUICK
            try:
                return self._run(work, values)
            except sqlite3.Error:
                work.rows.clear()  # the thread waits for the lock, takes the time, or reports the error
            finally:
                self._stop_at = math.inf
        loop = asyncio.get_running_loop()
        return await self._in_thread(lambda: self._run(work, values, loop))

    async def commit(self) -> None:
        await self._in_thread(self._database.commit)

    async def close(self) -> None:
        self._stop_at = 0
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    async def _in_thread(self, job: Callable[[], Json]) -> Json:
        def guarded() -> Json:
            try:
                self._set_timeouts(_LOCK_WAIT_MS, _STEPS_IN_THREAD)
                return job()
            except sqlite3.Error as error:
                self._database.rollback()
                code = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
                failed = StatementError(code, str(error), code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
                failed.lacks = _LACKS.get(failed.message.partition(":")[0])
                raise failed from None
            except MemoryError:
                self._database.rollback()
                raise StatementError("SQLITE_NOMEM", "the statement needs too much memory") from None
            finally:
                self._set_timeouts(0, _STEPS_ON_LOOP)
                self._is_busy = False

        self._is_busy = True
        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    def _set_timeouts(self, lock_wait_ms: int, steps: int) -> None:
        self._database.execute(f"pragma busy_timeout = {lock_wait_ms}")
        self._database.set_progress_handler(lambda: time.monotonic() > self._stop_at, steps)

    def _run(self, work: Work, values: list[Json], loop: asyncio.AbstractEventLoop | None = None) -> Json:
        started, is_quick = time.monotonic(), False
        try:
            result = self._execute(work, values, loop)
            is_quick = time.monotonic() - started < _QUICK
            return result
        finally:
            if not is_quick:
                self._quick.pop(work.text, None)
            elif work.text not in self._quick:
                self._quick[work.text] = None

    def _execute(self, work: Work, values: list[Json], loop: asyncio.AbstractEventLoop | None) -> Json:
        if work.writes != self._writes:
            self._database.execute(f"pragma query_only = {not work.writes}")
            self._writes = work.writes
        if work.writes:
            self._database.execute("begin immediate")
        before = self._database.total_changes
        cursor = self._restrained(work) if work.ad_hoc else self._database.execute(work.text, values)
        try:
            if cursor.description is None:
                # The module counts no rows for a statement that starts with WITH.
                changes = self._database.execute("select changes()").fetchone()[0]
                return rows_affected(changes if self._database.total_changes > before else 0)
            columns = [column[0] for column in cursor.description]
            while True:
                batch = cursor.fetchmany(work.rows.batch)
                if work.ad_hoc and batch and sum(map(sys.getsizeof, batch[0])) > 4 * work.rows.max_bytes + 2**20:
                    raise work.rows.too_many_bytes()  # before the row is copied to be spelled as JSON
                rows = work.rows.add(columns, [[_as_json(value) for value in row] for row in batch])
                if len(batch) < work.rows.batch:
                    return rows
                if loop and work.rows.should_reserve:  # `loop` is given only in the thread, which can wait
                    asyncio.run_coroutine_threadsafe(work.rows.reserve(), loop).result()
        finally:
            cursor.close()

    def _restrained(self, work: Work) -> sqlite3.Cursor:
        self._database.execute(f"pragma hard_heap_limit = {MAX_HEAP_BYTES}")
        self._database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(work.rows.max_bytes, 2**20), MAX_HEAP_BYTES))
        return self._database.execute(work.text)


def _bindable(value: Json) -> Json:
    """SQLite's numbers are 64-bit integers and doubles."""
    if isinstance(value, Decimal):
        if fits_float(value):
            return float(value)
    elif not isinstance(value, int) or -(2**63) <= value < 2**63:
        return value
    raise invalid_params(f"SQLite cannot hold the number {value} exactly. Use fewer digits.")


def _as_json(value: Json) -> Json:
    if isinstance(value, float):
        return exact_number(repr(value))
    return bytes_value(value) if isinstance(value, bytes) else value
