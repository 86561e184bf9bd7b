"""The SQL connector.

An action's statement and its commit are separate steps. Whatever goes wrong before the commit is sent therefore leaves
nothing behind, and only a commit that gets no answer has an unknown outcome. In MySQL a statement can commit by itself,
so there the doubt begins when the statement is sent.
"""

from functools import partial
from typing import Any

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.common.problems import mistake
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange, reported
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.keeping import Pool
from agent_reach.connectors.specs import server_url
from agent_reach.connectors.sql.session import Rows, Session, StatementError, Work
from agent_reach.connectors.sql.statement import Dialect, Statement
from agent_reach.replies.reply import Reply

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
    statement: str
    """One SQL statement, with `:name` for each value."""
    max_rows: Positive | None = None
    """Replaces the connector's `max_rows` for this capability."""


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
        try:
            statement = Statement(request.statement, self.settings.dialect, capability.parameters)
        except ValueError as error:
            raise mistake(str(error), "statement") from None
        writes = capability.is_action
        max_rows = request.max_rows or self.settings.max_rows

        async def send(attempt: Attempt) -> Reply:
            if statement.not_reading and not writes:
                message = f"A query is read-only, so it cannot use {statement.not_reading}. Nothing was sent."
                raise Failure(Code.UPSTREAM_ERROR, message, "Tell the operator to declare it with `kind: action`.")
            text, values = statement.bind(attempt.scope)
            exchange = Exchange(self, attempt)

            def on_irrevocable() -> None:
                exchange.may_have_effect = writes

            rows = Rows(max_rows, self.settings.max_bytes, may_pause=not writes)
            work = Work(text, values, writes, attempt.timeout, rows, statement.verb, on_irrevocable)
            try:
                async with exchange, self._pool.use(attempt.credential) as session:
                    result = await session.run(work)
                    if writes:
                        on_irrevocable()
                        await session.commit()
                    await rows.reserve(Effect.APPLIED)  # while it has the connection, so results do not pile up
                    return Reply(result)
            except StatementError as error:
                raise self._failure(error) from None

        return send

    def _failure(self, error: StatementError) -> Failure:
        failure = reported(self.name, error.message, Effect.NONE if error.is_undone else Effect.UNKNOWN)
        failure.reply = Reply({"code": error.code, "message": error.message}, 503 if error.is_transient else 400)
        if error.is_transient:
            failure.cause, failure.retryable, failure.suggestion = Cause.TRANSIENT, True, "Try again later."
        return failure

    async def close(self) -> None:
        await self._pool.close()
