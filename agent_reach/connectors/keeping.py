"""Connection pools. `Pool` lends each connection to one call at a time, and `Shared` lends one to all calls at once.

- A call only ever gets a connection that was opened with its own credential.
- Opening and closing run in tasks of their own, so a cancelled call can neither leak a connection nor wait on one.
- A connection is never closed under a call that is using it.
- An idle connection is pinged before it is lent. A load balancer or a firewall drops an idle connection silently, and
  a request that is sent on it is lost with no proof that it never arrived.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from agent_reach.connectors.base import Credential

logger = logging.getLogger(__name__)

OPEN_TIMEOUT = 60.0
FRESH_FOR = 0.5  # seconds after a connection's last use in which no server closes it for being idle
PING_TIMEOUT = 1.0  # a slower answer only costs a new connection


class Connection(Protocol):
    def is_usable(self) -> bool:
        """Whether a new request can be sent on this connection. It must answer without waiting."""

    async def close(self) -> None:
        """Stops whatever the connection is doing, within a few seconds."""


ConnectionT = TypeVar("ConnectionT", bound=Connection)
Open: TypeAlias = Callable[[Credential | None], Coroutine[Any, Any, ConnectionT]]
Ping: TypeAlias = Callable[[ConnectionT], Awaitable[object]]  # a round trip with no effect; it raises if that fails


@dataclass(eq=False)
class _Pooled(Generic[ConnectionT]):
    opening: asyncio.Task[ConnectionT]
    credential: Credential | None
    users: int = 0
    heard_at: float = field(default_factory=time.monotonic)
    pinging: asyncio.Task[None] | None = None
    is_lost: bool = False

    def serves(self, credential: Credential | None) -> bool:
        if self.is_lost or credential != self.credential:
            return False
        return not self.opening.done() or (self.is_open() and self.opening.result().is_usable())

    def is_open(self) -> bool:
        return self.opening.done() and not self.opening.cancelled() and self.opening.exception() is None

    async def connection(self) -> ConnectionT:
        if self.opening.done():
            return self.opening.result()
        connection = await asyncio.shield(self.opening)
        if not connection.is_usable():
            raise ConnectionError("it closed the connection at once")
        return connection


class _Lender(Generic[ConnectionT]):
    def __init__(self, open_connection: Open[ConnectionT], ping: Ping[ConnectionT] | None = None) -> None:
        self._open_connection = open_connection
        self._ping = ping
        self._closing: set[asyncio.Task[None]] = set()

    def _open(self, credential: Credential | None) -> _Pooled[ConnectionT]:
        async def open_in_time() -> ConnectionT:
            async with asyncio.timeout(OPEN_TIMEOUT):
                return await self._open_connection(credential)

        return _Pooled(asyncio.create_task(open_in_time()), credential)

    async def _check_if_idle(self, pooled: _Pooled[ConnectionT]) -> None:
        """Marks an idle connection as lost unless it answers a ping. Calls that come together share one ping."""
        if self._ping and pooled.is_open() and time.monotonic() - pooled.heard_at > FRESH_FOR:
            if pooled.pinging is None or pooled.pinging.done():
                pooled.pinging = asyncio.create_task(_ping(pooled, self._ping))
            await asyncio.wait([pooled.pinging])

    def _discard(self, pooled: _Pooled[ConnectionT]) -> asyncio.Task[None]:
        task = asyncio.create_task(_close(pooled))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task


async def _ping(pooled: _Pooled[ConnectionT], ping: Ping[ConnectionT]) -> None:
    try:
        async with asyncio.timeout(PING_TIMEOUT):
            await ping(pooled.opening.result())
        pooled.heard_at = time.monotonic()
    except Exception:
        pooled.is_lost = True


async def _close(pooled: _Pooled[Any]) -> None:
    pooled.opening.cancel()
    await asyncio.wait(filter(None, [pooled.opening, pooled.pinging]))
    if pooled.is_open():
        try:
            await pooled.opening.result().close()
        except Exception as error:
            logger.warning("A connection did not close cleanly: %s", type(error).__name__)


class Pool(_Lender[ConnectionT]):
    def __init__(self, open_connection: Open[ConnectionT], size: int, ping: Ping[ConnectionT] | None = None) -> None:
        super().__init__(open_connection, ping)
        self._places = asyncio.Semaphore(size)
        self._idle: list[_Pooled[ConnectionT]] = []

    @asynccontextmanager
    async def use(self, credential: Credential | None) -> AsyncIterator[ConnectionT]:
        await self._places.acquire()
        pooled = self._take_idle(credential) or self._open(credential)
        try:
            await self._check_if_idle(pooled)
            if pooled.pinging and not pooled.serves(credential):
                self._discard(pooled)
                self._discard_idle()  # the other connections have been idle for longer still
                pooled = self._open(credential)
            yield await pooled.connection()
            pooled.heard_at = time.monotonic()
        finally:
            if pooled.serves(credential) and (pooled.pinging is None or pooled.pinging.done()):
                self._idle.append(pooled)
                self._places.release()
            else:
                # The connection keeps its place until it has closed, or abandoned work could pile up on the server.
                self._discard(pooled).add_done_callback(lambda _: self._places.release())

    def _take_idle(self, credential: Credential | None) -> _Pooled[ConnectionT] | None:
        while self._idle:
            pooled = self._idle.pop()
            if pooled.serves(credential):
                return pooled
            self._discard(pooled)
        return None

    def _discard_idle(self) -> None:
        while self._idle:
            self._discard(self._idle.pop())

    async def close(self) -> None:
        self._discard_idle()
        await asyncio.gather(*self._closing)


class Shared(_Lender[ConnectionT]):
    _current: _Pooled[ConnectionT] | None = None

    @asynccontextmanager
    async def use(self, credential: Credential | None) -> AsyncIterator[ConnectionT]:
        if self._current and self._current.serves(credential):
            await self._check_if_idle(self._current)
        pooled = self._current
        if pooled is None or not pooled.serves(credential):
            self._retire()
            pooled = self._current = self._open(credential)
        pooled.users += 1
        try:
            yield await pooled.connection()
            pooled.heard_at = time.monotonic()
        finally:
            pooled.users -= 1
            if pooled is not self._current and not pooled.users:
                self._discard(pooled)

    def _retire(self) -> None:
        if self._current and not self._current.users:
            self._discard(self._current)
        self._current = None

    async def close(self) -> None:
        self._retire()
        await asyncio.gather(*self._closing)
