"""MySQL and MariaDB, through server-side prepared statements.

A rollback does not undo everything here: DDL and procedures commit by themselves, and MyISAM tables have no
transactions. So a failed action counts as undone only if it was plain DML, rolled back without a warning.

For the same reason a read-only transaction alone does not hold a query: a statement or a procedure can end it and go
on. So the session is read-only too, and a procedure runs in an XA transaction, which it cannot end.
"""

# mypy: allow-untyped-calls

import asyncio
import datetime
import math
import re
import secrets
import struct
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from asyncmy.connection import Connection
from asyncmy.constants import CLIENT, FIELD_TYPE
from asyncmy.errors import MySQLError
from cachetools import LRUCache

from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Effect, Failure
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError
from agent_reach.connectors.sql import mysql_times
from agent_reach.connectors.sql.session import Rows, StatementError, Work, rows_affected
from agent_reach.connectors.sql.values import as_scalar, instant_in
from agent_reach.replies.values import bytes_value, exact_number, unlabelled_value
from agent_reach.runtime.memory import reserve_to_read

_ACCESS_DENIED = 1045
_XA_REFUSAL = 1399
_BAD_TIME = (1292, 1525)
_LACKS: dict[int, Literal["table", "column"]] = {1146: "table", 1054: "column"}
_LEFT_TRANSACTION = "A procedure in a read-only query cannot commit, start a transaction or run DDL"
_CLIENT_ERRORS = range(2000, 3000)
_TRANSIENT = {1205, 1213, 1317, 1969, 3024}  # a lock wait, a deadlock, an interruption, and each server's time-out
_PLAIN_DML = re.compile(r"\s*(insert|update|delete|replace|with|select)\b", re.IGNORECASE)
_MAX_PREPARED = 64
_RESERVED_AT_ONCE, _ROW_GROWTH = 2**18, 4  # bytes received, and how much larger the driver's rows are


class _MeteredConnection(Connection):
    """The driver buffers a prepared statement's whole result, so its size is checked as it arrives."""

    rows: Rows | None = None
    received = reserved = 0

    async def _fill_buffer(self, need: int) -> None:
        buffer = self._proto  # type: ignore[attr-defined]
        waiting = buffer.length - buffer.pos
        if self.rows and self.received + need - waiting > self.rows.max_bytes:
            raise self.rows.too_many_bytes()
        if self.rows and self.rows.may_pause and self.received >= self.reserved + _RESERVED_AT_ONCE:
            self.reserved += _RESERVED_AT_ONCE
            await reserve_to_read(_ROW_GROWTH * _RESERVED_AT_ONCE)
        await super()._fill_buffer(need)  # type: ignore[misc]
        self.received += buffer.length - buffer.pos - waiting


async def connect(url: str, credential: Credential | None) -> "MysqlSession":
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    authority, wants_tls = options.pop("ssl_ca", None), options.pop("ssl", "false").lower() != "false"
    if options:
        raise ConnectionError(f"its URL takes only the options ssl and ssl_ca, not {', '.join(options)}")
    login = {
        "host": parts.hostname,
        "port": parts.port or 3306,
        "database": unquote(parts.path[1:]) or None,
        "user": credential.name if credential else None,
        # The driver would encode text as Latin-1, where every other client sends UTF-8.
        "password": credential.secret.encode() if credential else b"",
        "ssl": {"ca": authority} if wants_tls or authority else None,
    }
    return MysqlSession(await _open(login), login)


async def _open(login: dict[str, Any]) -> _MeteredConnection:
    # FOUND_ROWS counts the rows that an UPDATE matched, as the other databases do.
    connection = _MeteredConnection(**login, autocommit=True, client_flag=CLIENT.FOUND_ROWS)
    try:
        await connection.connect()
    except MySQLError as error:
        if error.args[0] == _ACCESS_DENIED:
            raise CredentialRefusedError from None
        raise ConnectionError(str(error.args[-1])) from None
    except BaseException:
        connection.close()
        raise
    return connection


class MysqlSession:
    def __init__(self, connection: _MeteredConnection, login: dict[str, Any]) -> None:
        self._connection = connection
        self._login = login
        self._prepared: LRUCache[str, Any] = LRUCache(_MAX_PREPARED)
        self._limits = self._access = ""
        self._xid = ""  # the id of the XA transaction that is open
        self._is_busy = self._is_spent = False

    def is_usable(self) -> bool:
        return not (self._is_busy or self._is_spent or self._connection._stream_broken)  # type: ignore[attr-defined]

    async def ping(self) -> None:
        await self._connection.ping(reconnect=False)

    async def run(self, work: Work) -> Json:
        """MariaDB reads no offset in a time, and names no parameter's type. But it quotes a time that it cannot read,
        and the statement is then rolled back and run with that time in the session's zone."""
        self._is_spent, values = work.ad_hoc, [_bindable(as_scalar(value)) for value in work.values]
        while True:
            try:
                return await self._run(work, values)
            except StatementError as error:
                places = _unread_times(error, values)
                if len(places) > 1:
                    places = await self._first_unread(work, values, places)
                if not places:
                    raise
            try:
                instant = datetime.datetime.fromisoformat(values[places[0]])
                values[places[0]] = await mysql_times.as_local(instant, self._ask, to_store=work.writes)
            except MySQLError as error:
                raise await self._roll_back(error, is_undoable=True) from None

    async def _first_unread(self, work: Work, values: list[Json], places: list[int]) -> list[int]:
        """One time is in several places, and one may be text. A trial that is rolled back tells them apart."""
        trial = list(values)
        for number, place in enumerate(places):
            trial[place] = datetime.datetime.fromisoformat(values[place]).replace(microsecond=number).isoformat()
        try:
            await self._run(work, trial, is_trial=True)
        except StatementError as error:
            if not error.is_undone:
                raise
            return _unread_times(error, trial)
        return []

    async def _run(self, work: Work, values: list[Json], *, is_trial: bool = False) -> Json:
        self._is_busy = True
        try:
            await self._set_limits(work)
            await self._begin(work)
            statement = await self._prepare(work.text)
        except MySQLError as error:
            raise await self._roll_back(error, is_undoable=True) from None
        self._connection.rows, self._connection.received, self._connection.reserved = work.rows, 0, 0
        work.on_irrevocable()
        try:
            result = await statement.execute(values)
            self._connection.rows = None
            if any(map(instant_in, values)):
                await self._check_times(values)
            if is_trial:
                raise MySQLError(0, "The statement was only tried")
            value = _value_of(result, work.rows, await mysql_times.with_offsets(_timestamps_in(result), self._ask))
            if not work.writes:
                await self._end("rollback")
            return value
        except MySQLError as error:
            raise await self._roll_back(error, not work.writes or bool(_PLAIN_DML.match(work.text))) from None
        except Failure as failure:
            failure.effect = Effect.UNKNOWN if work.writes else Effect.NONE
            raise

    async def _check_times(self, values: list[Json]) -> None:
        """In a comparison the server only warns, and drops the offset."""
        for _, code, message in await self._connection.show_warnings() or ():
            if _unread_times(StatementError(str(code), message), values):
                raise MySQLError(code, message)

    async def _ask(self, text: str) -> tuple[Any, ...]:
        await self._connection.query(text)
        return tuple(self._connection._result.rows[0])  # type: ignore[attr-defined]

    async def commit(self) -> None:
        try:
            await self._end("commit")
        except MySQLError as error:
            raise await self._roll_back(error, is_undoable=False) from None

    async def close(self) -> None:
        self._connection.close()
        if self._is_busy:
            # The server does not notice a closed connection while it runs a statement.
            with suppress(OSError, MySQLError):
                async with asyncio.timeout(2), await _open(self._login) as other:
                    await other.query(f"kill {self._connection.thread_id():d}")

    async def _begin(self, work: Work) -> None:
        access, is_procedure = "read write" if work.writes else "read only", work.verb == "call"
        if access != self._access or is_procedure:
            await self._connection.query(f"set session transaction {access}")
        self._access = access
        if is_procedure:
            self._access = self._limits = ""  # a procedure may change the session's settings
        if is_procedure and not work.writes:
            xid = secrets.token_hex(16)
            await self._connection.query(f"xa start '{xid}'")
            self._xid = xid
        else:
            await self._connection.query("start transaction" if work.writes else "start transaction read only")

    async def _set_limits(self, work: Work) -> None:
        """The server's own limits, which end a statement even if this process has died."""
        seconds = math.ceil(work.timeout) + 1
        is_mariadb = "mariadb" in self._connection.get_server_info().lower()
        time_limit = f"max_statement_time = {seconds}" if is_mariadb else f"max_execution_time = {seconds * 1000}"
        limits = f"set {time_limit}, sql_select_limit = {'default' if work.writes else work.rows.max_rows + 1}"
        if limits != self._limits:
            await self._connection.query(limits)
            self._limits = limits

    async def _prepare(self, text: str) -> Any:
        if text not in self._prepared:
            if len(self._prepared) == _MAX_PREPARED:
                await self._prepared.popitem()[1].close()
            self._prepared[text] = await self._connection.prepare(text)
        return self._prepared[text]

    async def _end(self, command: str) -> None:
        self._connection.rows = None
        if xid := self._xid:
            with suppress(MySQLError):  # a deadlock has ended it already
                await self._connection.query(f"xa end '{xid}'")
            self._xid, command = "", f"xa rollback '{xid}'"
        await self._connection.query(command)
        self._is_busy = False

    async def _roll_back(self, error: MySQLError, is_undoable: bool) -> Exception:
        """Ends the transaction, and returns what to raise."""
        code = error.args[0]
        if not isinstance(code, int) or code in _CLIENT_ERRORS:
            return ConnectionError("the connection was lost")
        message = _LEFT_TRANSACTION if code == _XA_REFUSAL and self._xid else str(error.args[-1])
        try:
            await self._end("rollback")
        except MySQLError:
            return ConnectionError("the connection was lost")
        has_warned = self._connection._result.warning_count  # type: ignore[attr-defined]
        return StatementError(str(code), message, code in _TRANSIENT, is_undoable and not has_warned, _LACKS.get(code))


def _unread_times(error: StatementError, values: list[Json]) -> list[int]:
    """The places of the times with an offset that an error quotes, if the statement can be run again."""
    if not (error.is_undone and int(error.code) in _BAD_TIME):
        return []
    return [place for place, value in enumerate(values) if instant_in(value) and f"'{value}'" in error.message]


def _timestamps_in(result: Any) -> set[datetime.datetime]:
    places = [place for place, column in enumerate(result.description or ()) if column[1] == FIELD_TYPE.TIMESTAMP]
    return {row[place] for place in places for row in result.rows if isinstance(row[place], datetime.datetime)}


def _bindable(value: Json) -> Json:
    return Decimal(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _value_of(result: Any, rows: Rows, instants: dict[datetime.datetime, datetime.datetime]) -> Json:
    if not result.description:
        return rows_affected(result.affected_rows) | ({"last_insert_id": result.insert_id} if result.insert_id else {})
    columns, types = [column[0] for column in result.description], [column[1] for column in result.description]

    def as_json(value: Json, column_type: int) -> Json:
        return _as_json(instants.get(value, value) if column_type == FIELD_TYPE.TIMESTAMP else value, column_type)

    convert = as_json if instants else _as_json
    return rows.add(columns, [list(map(convert, row, types)) for row in result.rows[: rows.max_rows + 1]])


def _single_precision(value: float) -> str:
    """The shortest text that stands for this 32-bit float and no other, which can take nine digits."""
    spellings = (f"{value:.{digits}g}" for digits in (7, 8))
    exact = struct.pack("f", value)
    return next((text for text in spellings if struct.pack("f", float(text)) == exact), f"{value:.9g}")


def _as_json(value: Json, column_type: int) -> Json:
    if isinstance(value, float):
        return exact_number(_single_precision(value) if column_type == FIELD_TYPE.FLOAT else repr(value))
    if isinstance(value, bytes):
        return int.from_bytes(value) if column_type == FIELD_TYPE.BIT else bytes_value(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}{str(rest)[1:]}"
    return unlabelled_value(value.encode()) if column_type == FIELD_TYPE.JSON and value is not None else value
