"""The sessions with one MCP server. A server may remember what a session did, so each end user has their own.

- On HTTP a session outlives its credential, as each request is signed. A program is restarted to give it a new one.
- A server that opens no session on HTTP remembers nothing by it, so callers who share a credential share a connection.
- Headers that read the context are sent from a session's first request on, so such a session is never shared.
- When there are too many, the session that was used longest ago is closed, but never one that a call is using.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace

from agent_reach.common.background import Background
from agent_reach.connectors.base import Attempt, Credential
from agent_reach.connectors.http.fields import ConnectorHeaders
from agent_reach.connectors.keeping import Connection, Open, Shared
from agent_reach.connectors.mcp.spec import McpSettings
from agent_reach.core.policy.end_users import scoped
from agent_reach.templates import context_of

MAX_ON_HTTP, MAX_ON_STDIO = 256, 4
_REMEMBERED_OWNERS = 10_000
_EVERYBODY = ""


class SessionEndedError(ConnectionError):
    """The server turned a call away, since it has forgotten the session."""


class Stateful(Connection, Protocol):
    identity: object

    @property
    def is_stateful(self) -> bool:
        """Whether the server can tell this connection's calls from those of another."""


ServerT = TypeVar("ServerT", bound=Stateful)


class _Session(Generic[ServerT]):
    def __init__(self, open_server: Open[ServerT]) -> None:
        self.credential: Credential | None = None
        self.server = Shared(lambda _: open_server(self.credential))
        self.calls = 0


class Sessions(Generic[ServerT]):
    def __init__(
        self,
        settings: McpSettings,
        open_server: Callable[[McpSettings, Credential | None], Coroutine[Any, Any, ServerT]],
    ) -> None:
        self._settings, self._open_server = settings, open_server
        self._headers = ConnectorHeaders(settings.headers)
        self._most = settings.max_sessions or (MAX_ON_HTTP if settings.url else MAX_ON_STDIO)
        self._is_stateless = False
        self._by_owner: dict[str, _Session[ServerT]] = {}  # the one that was used longest ago comes first
        self._answered_in: LRUCache[str, object] = LRUCache(_REMEMBERED_OWNERS)
        self._freed = asyncio.Event()
        self._closing = Background()

    @asynccontextmanager
    async def use(self, attempt: Attempt) -> AsyncIterator[ServerT]:
        session = await self._take(self._owner(attempt), self._headers.render(attempt.scope))
        session.credential = attempt.credential
        session.calls += 1
        try:
            async with session.server.use(None if self._settings.url else attempt.credential) as server:
                self._is_stateless = not server.is_stateful
                yield server
        finally:
            session.calls -= 1
            self._freed.set()

    def has_restarted(self, attempt: Attempt, server: ServerT) -> bool:
        """Whether this end user's last answer came in another session. Each restart is told once."""
        if self._settings.shared_session or not server.is_stateful:
            return False
        owner = self._owner(attempt)
        earlier, self._answered_in[owner] = self._answered_in.get(owner, server.identity), server.identity
        return earlier is not server.identity

    async def close(self) -> None:
        await asyncio.gather(*(session.server.close() for session in self._by_owner.values()))
        self._by_owner.clear()
        await self._closing.wait()

    def _owner(self, attempt: Attempt) -> str:
        is_personal = attempt.credential_owner or self._headers.by_context
        if not is_personal and (self._settings.shared_session or self._is_stateless):
            return _EVERYBODY
        return scoped(attempt.credential_owner, context_of(attempt.scope))

    async def _take(self, owner: str, headers: dict[str, str]) -> _Session[ServerT]:
        while owner not in self._by_owner and len(self._by_owner) >= self._most:
            if idle := [name for name, session in self._by_owner.items() if not session.calls][:1]:
                self._closing.spawn(self._by_owner.pop(idle[0]).server.close())
            else:
                self._freed.clear()
                await self._freed.wait()
        session = self._by_owner.pop(owner, None) or _Session(
            partial(self._open_server, replace(self._settings, headers=headers))
        )
        self._by_owner[owner] = session
        return session
