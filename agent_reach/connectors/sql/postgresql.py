"""PostgreSQL, on libpq's pipeline mode: a query, with its read-only transaction and time limit, is one round trip."""

import asyncio
import math
import os
from contextlib import suppress

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from agent_reach.common.exact_json import Json
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError
from agent_reach.connectors.sql.postgresql_values import LOADERS, parameter
from agent_reach.connectors.sql.session import BATCH, Rows, StatementError, Work, rows_affected

# SQLSTATE prefixes: a conflict between transactions, too few resources, a lock, a time-out or a shutdown.
_TRANSIENT = ("40", "53", "55P03", "57")
_OUTPUT_STYLES = "set datestyle = iso; set intervalstyle = iso_8601"


async def connect(url: str, credential: Credential | None) -> "PostgresqlSession":
    login = {"user": credential.name, "password": credential.secret} if credential else {}
    try:
        text = psycopg.conninfo.make_conninfo(
            url, client_encoding="utf8", fallback_application_name="agent-reach", **login
        )
        connection = await psycopg.AsyncConnection.connect(text, autocommit=True)
        try:
            await connection.execute(_OUTPUT_STYLES)
        except BaseException:
            await connection.close()
            raise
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
        self._is_busy = self._has_ended = False
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        # A copy, because libpq closes its own descriptor when the connection fails, and the number is then reused.
        self._socket = os.dup(self._libpq.socket)
        self._loop.add_reader(self._socket, self._on_readable)

    def is_usable(self) -> bool:
        return not (self._is_busy or self._has_ended) and self._libpq.transaction_status == TransactionStatus.IDLE

    async def ping(self) -> None:
        await self._round_trip([], b"select", [], [], Rows(1, 100))

    async def run(self, work: Work) -> Json:
        parameters = [parameter(value) for value in work.values]
        # The server's own limit ends the statement even if this process has died.
        limit = min(math.ceil(work.timeout * 1000) + 100, 2**31 - 1)
        opening = [b"begin" if work.writes else b"begin read only", b"set local statement_timeout = %d" % limit]
        closing = [] if work.writes else [b"rollback"]
        return await self._round_trip(opening, work.text.encode(), parameters, closing, work.rows)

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
        self._is_busy = True
        try:
            for command in opening:
                self._libpq.send_query_params(command, None)
            self._libpq.send_query_params(statement, [text for text, _ in parameters], [oid for _, oid in parameters])
            for command in closing:
                self._libpq.send_query_params(command, None)
            await self._flush()
            for _ in opening:
                await self._read(rows)
            self._libpq.set_chunked_rows_mode(BATCH)
            result = await self._read(rows)
            await self._finish()
            return result
        except StatementError:
            with suppress(psycopg.Error):
                await self._finish()
                await self._roll_back()
            raise
        except psycopg.OperationalError:
            raise ConnectionError("the connection was lost") from None

    async def _roll_back(self) -> None:
        if self._libpq.transaction_status == TransactionStatus.INERROR:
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
    return StatementError(code, message, code.startswith(_TRANSIENT))
