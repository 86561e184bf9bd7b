"""PostgreSQL, on libpq's pipeline mode: a query, with its read-only transaction and time limit, is one round trip.

Every setting is local to a transaction, because a pooler such as PgBouncer lends the same session to other clients.
"""

import asyncio
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from agent_reach.common.exact_json import Json
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError
from agent_reach.connectors.sql.postgresql_values import (
    LOADERS,
    Needed,
    depends_on_place,
    other_type,
    own_type,
    parameter,
)
from agent_reach.connectors.sql.session import Rows, StatementError, Work, rows_affected

# SQLSTATE prefixes: a conflict between transactions, too few resources, a lock, a time-out or a shutdown.
_TRANSIENT = ("40", "53", "55P03", "57")
_MISTYPED = ("42883", "42804", "42846", "42725", "42P18")  # no operator, cast or function fits a value's type
_LACKS: dict[str, Literal["table", "column"]] = {"42P01": "table", "42703": "column"}
_OUTPUT_STYLES = [b"set local datestyle = iso", b"set local intervalstyle = iso_8601"]
_ARRAY_TYPES = b"select oid from pg_type where oid = any($1) and typcategory = 'A'"

# libpq reads a row whole, however large, so the server checks the size of each row that a model's statement returns.
_TOO_LARGE = "agent-reach: row too large"
_BEFORE = "select reach_row.* from (\n"
_AFTER = (
    "\n) reach_row where case when octet_length((reach_row.*)::text) <= {bytes} then true"
    f" else ('{_TOO_LARGE}' || left((reach_row.*)::text, 0))::boolean end"
)


async def connect(url: str, credential: Credential | None) -> "PostgresqlSession":
    login = {"user": credential.name, "password": credential.secret} if credential else {}
    try:
        text = psycopg.conninfo.make_conninfo(
            url, client_encoding="utf8", fallback_application_name="agent-reach", **login
        )
        connection = await psycopg.AsyncConnection.connect(text, autocommit=True)
    except psycopg.Error as error:
        if "authentication failed" in str(error) or "no password supplied" in str(error):
            raise CredentialRefusedError from None
        raise ConnectionError(str(error).splitlines()[0].rpartition("failed: ")[2]) from None
    return PostgresqlSession(connection)


class PostgresqlSession:
    def __init__(self, connection: psycopg.AsyncConnection) -> None:
        self._connection = connection
        self._libpq = connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._transformer = Transformer(LOADERS)
        self._is_busy = self._has_ended = self._is_spent = False
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        # A copy, because libpq closes its own descriptor when the connection fails, and the number is then reused.
        self._socket = os.dup(self._libpq.socket)
        self._loop.add_reader(self._socket, self._on_readable)

    def is_usable(self) -> bool:
        return (
            not (self._is_busy or self._has_ended or self._is_spent)
            and self._libpq.transaction_status == TransactionStatus.IDLE
        )

    async def ping(self) -> None:
        await self._round_trip([], b"select", [], [], Rows(1, 100))

    async def run(self, work: Work) -> Json:
        if work.ad_hoc:
            return await self._run_ad_hoc(work)
        types = list(map(own_type, work.values))
        try:
            return await self._run(work, work.text, types)
        except StatementError as error:
            # Only an error in the statement's own text is found before anything has run.
            others = list(map(other_type, work.values))
            if not (error.code in _MISTYPED and error.position and others != types):
                raise
            try:
                return await self._run(work, work.text, others)
            except StatementError as second:
                raise error if second.code in _MISTYPED else second from None

    async def _run_ad_hoc(self, work: Work) -> Json:
        """Its transaction is left open, so that a pooler too ends the session when this connection closes."""
        self._is_spent = True
        is_wrapped = work.verb not in ("show", "explain", "describe", "desc")
        before, after = (_BEFORE, _AFTER.format(bytes=work.rows.max_bytes)) if is_wrapped else ("", "")
        try:
            return await self._run(work, before + work.text + after, [])
        except StatementError as error:
            if _TOO_LARGE in error.message:
                raise work.rows.too_many_bytes() from None
            if (place := error.position - len(before) - 1) >= len(work.text):
                error.message = "syntax error at the end of the statement"
            elif error.code == "0A000" and "data-modifying" in error.message:
                error.message = "a read-only statement cannot insert, update or delete"
            elif place >= 0 and error.code == "42601":
                error.message += f", after: {work.text[max(0, place - 30) : place].strip()}"
            error.message = f"{error.message}. {error.hint}".rstrip(". ")
            raise

    async def _run(self, work: Work, text: str, types: list[int]) -> Json:
        statement, parameters = text.encode(), list(map(parameter, work.values, types))
        if any(map(depends_on_place, work.values)):
            parameters = list(map(parameter, work.values, types, await self._needed(statement, types)))
        # The server's own limit ends the statement even if this process has died.
        limit = min(math.ceil(work.timeout * 1000) + 100, 2**31 - 1)
        opening = [b"begin" if work.writes else b"begin read only", b"set local statement_timeout = %d" % limit]
        closing = [] if work.writes or work.ad_hoc else [b"rollback"]
        return await self._round_trip(opening + _OUTPUT_STYLES, statement, parameters, closing, work.rows)

    async def _needed(self, statement: bytes, types: list[int]) -> list[Needed]:
        """Asks the server, which reads the statement and runs nothing."""
        async with self._pipeline():
            self._libpq.send_prepare(b"", statement, types)
            self._libpq.send_describe_prepared(b"")
            await self._flush()
            await self._read(Rows(0, 0))
            described = await self._next_result()
            assert described is not None
            if described.status != ExecStatus.COMMAND_OK:
                raise _error_in(described)
            oids = [described.param_type(index) for index in range(described.nparams)]
        arrays = {oid for oid in oids if (known := LOADERS.types.get(oid)) and known.array_oid == oid}
        if own := {oid for oid in oids if not LOADERS.types.get(oid)}:  # such as an array of an enum, or a vector
            wanted = parameter(list(own), 0, Needed(0, is_array=True))
            found = await self._round_trip([], _ARRAY_TYPES, [wanted], [], Rows(len(own), 2**20))
            arrays |= {row["oid"] for row in found}
        return [Needed(oid, oid in arrays) for oid in oids]

    async def commit(self) -> None:
        try:
            await self._round_trip([], b"commit", [], [], Rows(0, 0))
        except StatementError as error:
            # A constraint or a conflict refuses a commit. Any other error may have come after it was written.
            error.is_undone = error.code.startswith(("23", "40001", "40P01", "P0"))
            raise

    async def close(self) -> None:
        self._loop.remove_reader(self._socket)
        os.close(self._socket)
        try:
            if self._is_busy and self._libpq.status == ConnStatus.OK:
                with suppress(psycopg.Error):
                    await self._connection.cancel_safe(timeout=2)
        finally:
            await self._connection.close()

    async def _round_trip(
        self,
        opening: list[bytes],
        statement: bytes,
        parameters: list[tuple[bytes | None, int]],
        closing: list[bytes],
        rows: Rows,
    ) -> Json:
        async with self._pipeline():
            for command in opening:
                self._libpq.send_query_params(command, None)
            self._libpq.send_query_params(statement, [text for text, _ in parameters], [oid for _, oid in parameters])
            for command in closing:
                self._libpq.send_query_params(command, None)
            await self._flush()
            for _ in opening:
                await self._read(rows)
            self._libpq.set_chunked_rows_mode(rows.batch)
            return await self._read(rows)

    @asynccontextmanager
    async def _pipeline(self) -> AsyncIterator[None]:
        """Around commands that are sent together. It reads what is left of their results."""
        self._is_busy = True
        try:
            yield
            await self._finish()
        except StatementError:
            with suppress(psycopg.Error):
                await self._finish()
                await self._roll_back()
            raise
        except psycopg.OperationalError:
            raise ConnectionError("the connection was lost") from None

    async def _roll_back(self) -> None:
        if self._libpq.transaction_status == TransactionStatus.INERROR and not self._is_spent:
            self._is_busy = True
            self._libpq.send_query_params(b"rollback", None)
            await self._flush()
            await self._finish()

    async def _read(self, rows: Rows) -> Json:
        """The result of the next command in the pipeline."""
        value: Json = None
        while (result := await self._next_result()) is not None:
            if result.status in (ExecStatus.TUPLES_CHUNK, ExecStatus.TUPLES_OK):
                columns = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
                self._transformer.set_pgresult(result, set_loaders=value is None)
                value = rows.add(columns, self._transformer.load_rows(0, result.ntuples, tuple))
                if rows.should_reserve:
                    await rows.reserve()
            elif result.status == ExecStatus.COMMAND_OK:
                value = rows_affected(result.command_tuples or 0)
            else:
                raise _error_in(result)
        return value

    async def _finish(self) -> None:
        """Reads to the end of the pipeline."""
        while (result := await self._next_result()) is None or result.status != ExecStatus.PIPELINE_SYNC:
            if self._libpq.status != ConnStatus.OK:
                raise psycopg.OperationalError
        self._is_busy = False

    async def _next_result(self) -> PGresult | None:
        while self._libpq.is_busy():
            await self._progress()
        return self._libpq.get_result()

    async def _flush(self) -> None:
        self._libpq.pipeline_sync()
        while self._libpq.flush():
            self._loop.add_writer(self._socket, self._wake)
            try:
                await self._progress()
            finally:
                self._loop.remove_writer(self._socket)

    def _progress(self) -> asyncio.Future[None]:
        if self._has_ended:
            raise psycopg.OperationalError
        self._waiter = self._loop.create_future()
        return self._waiter

    def _on_readable(self) -> None:
        try:
            self._libpq.consume_input()
            # Between transactions, a server speaks only to say that it is closing the connection.
            self._has_ended = self.is_usable()
        except psycopg.OperationalError:
            self._has_ended = True
        if self._has_ended:
            self._loop.remove_reader(self._socket)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _error_in(result: PGresult) -> Exception:
    """The error's detail is left out, because it quotes rows that no allowlist has seen."""
    code = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
    if not code:
        return ConnectionError("the connection was lost" if result.error_message else "COPY cannot be used here")
    message = (result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace")
    hint = (result.error_field(DiagnosticField.MESSAGE_HINT) or b"").decode(errors="replace")
    position = int(result.error_field(DiagnosticField.STATEMENT_POSITION) or 0)
    return StatementError(code, message, code.startswith(_TRANSIENT), True, _LACKS.get(code), hint, position)
