"""Opens and reads the audit database, with all that differs between SQLite and PostgreSQL."""

import fcntl
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import alembic.command
import alembic.config
import grpc
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from cachetools.func import ttl_cache
from sqlalchemy.dialects import postgresql, sqlite

from agent_reach.runtime.process import StartupError
from control_plane.state.rpc import Refusal

Rows: TypeAlias = Sequence[Any]
Condition: TypeAlias = sa.ColumnElement[bool]

log = logging.getLogger(__name__)


class Database(ABC):
    engine: sa.Engine
    insert: Any  # the dialect's own `insert`, which knows ON CONFLICT
    _lock: str

    @abstractmethod
    def load(self, connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: list[Any]) -> None:
        """Inserts tuples in bulk, which costs a fraction of binding each row by name."""

    def take_turn(self, connection: sa.Connection) -> None:
        """Keeps other replicas waiting here until this transaction ends."""
        connection.exec_driver_sql(self._lock)

    def migrate(self) -> None:
        config = alembic.config.Config()
        config.set_main_option("script_location", "control_plane.features.audit:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        try:
            with self.engine.begin() as connection:
                self.take_turn(connection)
                found = MigrationContext.configure(connection).get_current_revision()
                if found and found not in known:
                    raise StartupError(
                        f"A newer release wrote the audit database: its format is {found}, and this release knows "
                        f"up to {max(known)}. Run that release, or restore a backup from before the upgrade."
                    )
                config.attributes["connection"] = connection
                alembic.command.upgrade(config, "head")
        except sa.exc.DBAPIError as error:
            raise StartupError(f"The audit database cannot be used: {error.orig}") from None


class _SQLite(Database):
    insert = staticmethod(sqlite.insert)
    _lock = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL"))

    def migrate(self) -> None:
        # SQLite does not wait for the lock that a change of journal mode needs.
        with Path(f"{self.engine.url.database}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().migrate()

    def load(self, connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: list[Any]) -> None:
        marks = ", ".join("?" * len(columns))
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ({marks})", rows)


class _PostgreSQL(Database):
    insert = staticmethod(postgresql.insert)
    _lock = "SELECT pg_advisory_xact_lock(hashtext('agent-reach audit'))"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise StartupError("--audit-url needs the 'postgresql' extra: pip install '.[postgresql]'") from None
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # the error's text may quote the password
            raise StartupError("--audit-url is malformed. Percent-encode the password, or set PGPASSWORD.") from None
        options: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "client_encoding": "utf8", **given}
        options["prepare_threshold"] = None  # a search's best plan depends on its values
        self.engine = sa.create_engine("postgresql+psycopg://", connect_args=options, pool_pre_ping=True)

    def load(self, connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: list[Any]) -> None:
        import psycopg

        driver: Any = connection.connection.driver_connection
        statement = f"COPY {table.name} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)"
        try:
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                copy.set_types(["text" if isinstance(table.c[name].type, sa.Text) else "int8" for name in columns])
                for row in rows:
                    copy.write_row(row)
        except psycopg.OperationalError as error:
            raise sa.exc.OperationalError(statement, None, error) from None


def open_database(url: str, state_dir: Path) -> Database:
    """The database, which connects on first use."""
    if not url:
        return _SQLite(state_dir / "audit.db")
    if not url.startswith(("postgresql://", "postgres://")):
        raise StartupError("--audit-url must start with postgresql://. Leave it out for SQLite.")
    return _PostgreSQL(url)


def rows(engine: sa.Engine, statement: sa.Select[Any]) -> Rows:
    with engine.connect() as connection:
        return connection.execute(statement).all()


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, so both databases keep its symbol instead."""
    return text.replace("\0", "␀")


@contextmanager
def reachable() -> Iterator[None]:
    """Turns an outage of the database into a `Refusal` that says to try again."""
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InternalError) as error:  # a standby raises InternalError
        _warn_now_and_then(str(error.orig))
        raise Refusal("The control plane cannot use the audit database.", grpc.StatusCode.UNAVAILABLE) from None


@ttl_cache(ttl=60)
def _warn_now_and_then(cause: str) -> None:
    log.warning("The audit database failed: %s", cause)
