"""What each database's module implements, and the rows that it fills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal, Protocol

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.connectors.exchange import too_large
from agent_reach.connectors.keeping import Connection
from agent_reach.core.limits import footprint
from agent_reach.runtime.memory import UNCOUNTED_BYTES, current_reservation

_BATCH = 200  # rows read between checks of the limits
_RESERVED_AT_ONCE = 2**20


class Rows:
    """A result as it streams in. It raises `Failure` at the first batch that passes a limit."""

    def __init__(self, max_rows: int, max_bytes: int, *, may_pause: bool = False, ad_hoc: bool = False) -> None:
        """`may_pause` lets a statement wait for memory while it runs. A write must not wait, as it holds locks."""
        self.may_pause = may_pause
        self.batch = 1 if ad_hoc else _BATCH  # each row of a model's statement may be as large as a whole result
        self._ad_hoc = ad_hoc
        self.max_rows = max_rows
        self.max_bytes = max_bytes
        self._reservation = current_reservation.get()
        self.clear()

    def clear(self) -> None:
        self._rows: list[JsonObject] = []
        self._bytes = self._unreserved = self._unreserved_bytes = 0

    def add(self, columns: Sequence[str], batch: Sequence[Sequence[Json]]) -> list[JsonObject]:
        """Returns all the rows so far."""
        if self._ad_hoc:
            columns = _distinct(columns)
        elif len(set(columns)) < len(columns):
            twice = next(name for name in columns if columns.count(name) > 1)
            message = f"The statement returns two columns named {twice!r}, and one would be lost."
            raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator to rename one with AS.")
        rows = [dict(zip(columns, row, strict=True)) for row in batch]
        self._rows += rows
        self._bytes += len(encoded := exact_json.encode(rows))
        if self._reservation and self._bytes > UNCOUNTED_BYTES:
            self._unreserved += footprint.of_json(encoded).with_copies(self._reservation.copies())
            self._unreserved_bytes += len(encoded)
        if len(self._rows) > self.max_rows:
            raise self._too_large(f"The result has more than {self.max_rows} rows (max_rows)")
        if self._bytes > self.max_bytes:
            raise self.too_many_bytes()
        return self._rows

    @property
    def should_reserve(self) -> bool:
        """Whether so many rows have come that `reserve` should be awaited before more are read."""
        return self.may_pause and self._unreserved > _RESERVED_AT_ONCE

    async def reserve(self, effect: Effect = Effect.NONE) -> None:
        """Reserves memory for the rows so far. If there is none, it raises `Failure` with `effect`."""
        if self._reservation and self._unreserved:
            size, length = self._unreserved, self._unreserved_bytes
            self._unreserved = self._unreserved_bytes = 0
            try:
                await self._reservation.reserve_decoded(size, length)
            except Failure as failure:
                failure.effect = effect
                raise

    def too_many_bytes(self) -> Failure:
        return self._too_large(f"The result is larger than {self.max_bytes} bytes (max_bytes)")

    def _too_large(self, what: str) -> Failure:
        failure = too_large(what, Effect.NONE)
        if self._ad_hoc:
            failure.suggestion = "Select less: aggregate, filter, or add a LIMIT."
        return failure


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join often returns `id` twice. The second becomes `id_2`."""
    names: dict[str, None] = {}
    for name in columns:
        others = (other for number in count(2) if (other := f"{name}_{number}") not in names and other not in columns)
        names[next(others) if name in names else name] = None
    return list(names)


@dataclass
class Work:
    text: str
    values: list[Json]
    writes: bool
    timeout: float
    rows: Rows
    verb: str
    on_irrevocable: Callable[[], None]  # to call before a step whose effect would outlast a lost connection
    # A model wrote it. Its functions may have changed the session in any way, so the connection is not used again.
    ad_hoc: bool = False


@dataclass
class StatementError(Exception):
    """The database answered with an error, and the transaction is over."""

    code: str
    message: str
    is_transient: bool = False  # a deadlock, a lock wait or a time-out
    is_undone: bool = True
    lacks: Literal["table", "column"] | None = None  # what the statement names that the database does not have
    hint: str = ""
    position: int = 0  # of the mistake in the statement's text, from 1


class Session(Connection, Protocol):
    """One connection. Its methods raise `StatementError`, `Failure`, or `OSError` if the connection is lost."""

    async def ping(self) -> None: ...

    async def run(self, work: Work) -> Json:
        """Runs a statement in a transaction, which is read-only unless it writes, and then is left open."""

    async def commit(self) -> None: ...


def rows_affected(number: int) -> JsonObject:
    return {"rows_affected": max(number, 0)}
