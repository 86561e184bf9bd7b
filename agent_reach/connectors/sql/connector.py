"""The SQL connector.

An action's statement and its commit are separate steps. Whatever goes wrong before the commit is sent therefore leaves
nothing behind, and only a commit that gets no answer has an unknown outcome. In MySQL a statement can commit by itself,
so there the doubt begins when the statement is sent.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.failure import Cause, Code, Effect, Failure, invalid_params
from agent_reach.common.problems import mistake
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange, reported
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.keeping import Pool
from agent_reach.connectors.specs import server_url
from agent_reach.connectors.sql import tables
from agent_reach.connectors.sql.session import Rows, Session, StatementError, Work
from agent_reach.connectors.sql.statement import AdHocStatement, Dialect, Statement
from agent_reach.replies.reply import Reply
from agent_reach.templates import ABSENT, Text, compile_value

MAX_STATEMENT_LENGTH = 100_000  # of one that a model writes

_MAX_COLUMNS = 1_000_000  # of all tables, so that `max_bytes` alone bounds a description
_DIALECTS: dict[str, Dialect] = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}


class SqlSettings(Spec):
    url: str
    """`sqlite:///relative.db` or `sqlite:////absolute.db`, for a file that exists. `postgresql://host/db`, with any
    of libpq's options. `mysql://host/db`, with `?ssl=true` or `?ssl_ca=FILE` for verified TLS."""
    max_connections: Positive = 8
    """The most connections of each sidecar. Further calls wait."""
    max_rows: Positive = 10_000
    """The most rows in a result."""
    max_bytes: Positive = 16 << 20
    """The largest result."""

    def __post_init__(self) -> None:
        if not self.url.startswith("sqlite:"):
            server_url(self.url, *_DIALECTS)
        elif not self.url.startswith("sqlite:///") or self.url.removeprefix("sqlite:///") in ("", ":memory:"):
            raise ValueError("Name a file: sqlite:///relative/path.db or sqlite:////absolute/path.db.")

    @property
    def dialect(self) -> Dialect:
        return _DIALECTS[self.url.partition(":")[0].strip().lower()]


class SqlRequest(Spec):
    statement: str | None = None
    """One SQL statement, with `:name` for each value."""
    read_only_sql: str | None = None
    """The parameter that holds a statement which the model writes, such as `"{sql}"`."""
    describe: str | None = None
    """The tables to describe: `"*"`, names or patterns with commas between them, or a parameter that holds those."""
    max_rows: Positive | None = None
    """Replaces the connector's `max_rows` for this capability."""

    def __post_init__(self) -> None:
        self.exactly_one_of("statement", "read_only_sql", "describe")


async def open_session(settings: SqlSettings, credential: Credential | None) -> Session:
    if credential and credential.kind != "basic":
        raise ConnectionError("a database takes a `basic` credential, with a user name and a password")
    driver: Any = await import_extra(f"agent_reach.connectors.sql.{settings.dialect}", extra=settings.dialect)
    session: Session = await driver.connect(settings.url, credential)
    return session


class SqlConnector(Connector[SqlSettings, SqlRequest]):
    Settings = SqlSettings
    Request = SqlRequest
    verbatim = frozenset({"statement"})

    def __init__(self, name: str, settings: SqlSettings) -> None:
        super().__init__(name, settings)
        self._pool = Pool(partial(open_session, settings), settings.max_connections, lambda session: session.ping())

    def prepare(self, capability: Capability, request: SqlRequest) -> Send:
        max_rows = request.max_rows or self.settings.max_rows
        if request.statement is not None:
            return self._declared(capability, request.statement, max_rows)
        if capability.is_action:
            raise ValueError("This request only reads. Declare it with `kind: query`.")
        if request.read_only_sql is not None:
            return self._ad_hoc(request.read_only_sql, max_rows)
        return self._describing(request.describe or "*")

    def _declared(self, capability: Capability, source: str, max_rows: int) -> Send:
        try:
            statement = Statement(source, self.settings.dialect, capability.parameters)
        except ValueError as error:
            raise mistake(str(error), "statement") from None
        writes = capability.is_action

        async def send(attempt: Attempt) -> Reply:
            if statement.not_reading and not writes:
                message = f"A query is read-only, so it cannot use {statement.not_reading}. Nothing was sent."
                raise Failure(Code.UPSTREAM_ERROR, message, "Tell the operator to declare it with `kind: action`.")
            text, values = statement.bind(attempt.scope)
            try:
                return Reply(await self._run(attempt, text, values, statement.verb, max_rows, writes=writes))
            except StatementError as error:
                raise self._failure(error) from None

        return send

    def _ad_hoc(self, template: str, max_rows: int) -> Send:
        if not (parameter := (source := Text(template)).whole):
            raise mistake(
                'Write one parameter, such as "{sql}". For SQL of your own, use `statement`.', "read_only_sql"
            )

        async def send(attempt: Attempt) -> Reply:
            try:
                if len(text := source.render(attempt.scope)) > MAX_STATEMENT_LENGTH:
                    raise ValueError(f"A statement is at most {MAX_STATEMENT_LENGTH:,} characters.")
                statement = AdHocStatement(text, self.settings.dialect)
            except ValueError as error:
                raise invalid_params(f"{parameter.name}: {error}") from None
            try:
                return Reply(await self._run(attempt, statement.text, [], statement.verb, max_rows, ad_hoc=True))
            except StatementError as error:
                failure, lacks = self._failure(error), error.lacks
            if not failure.retryable:
                failure.suggestion = "Correct the statement."
            if lacks:
                with suppress(Failure):
                    columns = await self._columns(attempt)
                    names = tables.names_near(columns, statement.words, lacks_table=lacks == "table")
                    failure.message = f"{failure.message} {names}".rstrip()
            raise failure

        return send

    def _describing(self, template: str) -> Send:
        render = compile_value(template)

        async def send(attempt: Attempt) -> Reply:
            wanted = render(attempt.scope)
            names = ["*"] if wanted in (ABSENT, None, "", []) else wanted if isinstance(wanted, list) else [wanted]
            found = tables.described(await self._columns(attempt), ",".join(map(as_text, names)))
            return Reply({"dialect": self.settings.dialect, "tables": found})

        return send

    async def _columns(self, attempt: Attempt) -> Json:
        try:
            return await self._run(attempt, tables.COLUMNS[self.settings.dialect], [], "select", _MAX_COLUMNS)
        except StatementError as error:
            raise self._failure(error) from None

    async def _run(
        self,
        attempt: Attempt,
        text: str,
        values: list[Json],
        verb: str,
        max_rows: int,
        *,
        writes: bool = False,
        ad_hoc: bool = False,
    ) -> Json:
        exchange = Exchange(self, attempt)

        def on_irrevocable() -> None:
            exchange.may_have_effect = writes

        rows = Rows(max_rows, self.settings.max_bytes, may_pause=not writes, ad_hoc=ad_hoc)
        work = Work(text, values, writes, attempt.timeout, rows, verb, on_irrevocable, ad_hoc)
        async with exchange, self._pool.use(attempt.credential) as session:
            result = await session.run(work)
            if writes:
                on_irrevocable()
                await session.commit()
            await rows.reserve(Effect.APPLIED)  # while it has the connection, so results do not pile up
            return result

    def _failure(self, error: StatementError) -> Failure:
        failure = reported(self.name, error.message, Effect.NONE if error.is_undone else Effect.UNKNOWN)
        failure.reply = Reply({"code": error.code, "message": error.message}, 503 if error.is_transient else 400)
        if error.is_transient:
            failure.cause, failure.retryable, failure.suggestion = Cause.TRANSIENT, True, "Try again later."
        return failure

    async def close(self) -> None:
        await self._pool.close()
