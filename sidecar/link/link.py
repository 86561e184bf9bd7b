"""The sidecar's one connection to the control plane: pushed state comes in on it, and features call out through it."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import grpc

from agent_reach.common.background import Background
from agent_reach.common.clock import backoff
from agent_reach.common.failure import Code, Failure, unavailable
from agent_reach.common.wire import bearer
from agent_reach.runtime.process import StartupError
from agent_reach.v1 import fleet_pb2, fleet_pb2_grpc
from sidecar.link.channel import LinkSettings, RenewableChannel

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")

RPC_TIMEOUT = 5.0
HANDOVER = 2.0
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.2  # between tries
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

log = logging.getLogger(__name__)


class Link:
    def __init__(self, settings: LinkSettings, background: Background) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._channel = RenewableChannel(settings)
        self.channel = cast(grpc.aio.Channel, self._channel)
        self.connected = False  # and up to date
        self.trouble: Callable[[], Failure] | None = None  # makes the refusal, while no call may be served
        self.listeners: list[Callable[[], None]] = []  # called when `connected` or `trouble` changes
        self.metadata = bearer("")
        self._settings = settings
        self._background = background
        self._handlers: dict[str, Callable[[bytes], None]] = {}
        self._state = fleet_pb2.SidecarState(name=self.name)
        self._state_changed = asyncio.Event()
        self._last_heard = time.monotonic()
        self._lost_at = -HANDOVER
        self._last_complaint = ""

    def on(self, topic: str, handler: Callable[[bytes], None]) -> None:
        """`handler` gets the topic's whole state, after each change and each reconnection. It must be quick."""
        self._handlers[topic] = handler

    def acknowledge(self, version: int, disabled: Mapping[str, str]) -> None:
        self._state = fleet_pb2.SidecarState(name=self.name, version=version, disabled=disabled, down=self._state.down)
        self._state_changed.set()

    def report_down(self, connectors: Mapping[str, str]) -> None:
        """Tells operators why each of these connectors is taken to be down."""
        if connectors != dict(self._state.down):
            self._state.ClearField("down")
            self._state.down.update(connectors)
            self._state_changed.set()

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[RequestT, ReplyT]",
        request: RequestT,
        timeout: float = RPC_TIMEOUT,
    ) -> ReplyT:
        """Calls a method of a stub on `channel`. Raises `Failure`, after which the request may still have run."""
        try:
            return await method(request, metadata=self.metadata, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise unavailable(error.details() or "The control plane has no room for this.") from error
            raise unavailable(f"The control plane is unavailable ({error.code().name}).") from error

    async def retry(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[RequestT, ReplyT]",
        request: RequestT | Callable[[], RequestT],
        *,
        timeout: Callable[[], float] = lambda: RPC_TIMEOUT,
        goes_on: Callable[[Failure], bool] | None = None,
    ) -> ReplyT:
        """Like `call`, for a request that is harmless to repeat. A function makes the request afresh for each try.

        It is repeated while `goes_on` says so, and by default for as long as the move to another replica can take.
        """
        goes_on, failures = goes_on or partial(self._is_handing_over, time.monotonic() + HANDOVER), 0
        while True:
            try:
                return await self.call(method, request() if callable(request) else request, timeout())
            except Failure as failure:
                if not goes_on(failure):
                    raise
            await asyncio.sleep(backoff(failures := failures + 1, FIRST_PAUSE, LONGEST_PAUSE))

    def _is_handing_over(self, until: float, failure: Failure) -> bool:
        has_no_room = _status(failure) is grpc.StatusCode.RESOURCE_EXHAUSTED
        return not has_no_room and self.within_reach and time.monotonic() <= until

    @property
    def within_reach(self) -> bool:
        """Connected, or lost so lately that another replica may be about to take over."""
        return self.connected or time.monotonic() - self._lost_at < HANDOVER

    def start(self) -> None:
        try:
            self._read_token()
        except OSError as error:
            raise StartupError(f"--token-file {error.filename} cannot be read: {error.strerror}.") from None
        self._background.repeat(self._watch)

    async def close(self) -> None:
        await self.channel.close()

    async def _watch(self) -> None:
        try:
            self._read_token()
            await self._channel.renew()
            await self._receive()
        except (OSError, ValueError) as error:
            self._lost(f"The token or the CA cannot be read: {error}", refused=False)
        except grpc.aio.AioRpcError as error:
            # A token that lapses in mid-stream may have a successor in its file. Only a new stream can tell.
            self._lost(error.details() or error.code().name, refused=error.code() in _REFUSALS and not self.connected)
            if error.code() in _REFUSALS and self.trouble is None:
                return
        else:
            self._lost("The control plane ended the stream", refused=False)
        await pause_before_reconnecting()

    async def _receive(self) -> None:
        stream: Any = fleet_pb2_grpc.FleetStub(self.channel).Watch(self._states(), metadata=self.metadata)
        chunks: list[bytes] = []
        try:
            async for push in stream:
                if not push.topic:
                    self._heard()
                    continue
                chunks.append(push.chunk)
                if not push.more:
                    state, chunks = b"".join(chunks), []
                    if handler := self._handlers.get(push.topic):
                        handler(state)
        finally:
            stream.cancel()
            self._state_changed.set()  # or gRPC's task that reads `_states` would wait for ever

    async def _states(self) -> AsyncIterator[fleet_pb2.SidecarState]:
        changed = self._state_changed = asyncio.Event()
        while True:
            yield self._state
            await changed.wait()
            changed.clear()

    def _read_token(self) -> None:
        self.metadata = bearer(self._settings.token_file.read_text(encoding="utf-8-sig").strip())

    def _heard(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._read_token()  # so that requests carry a rotated token before the old one lapses
        self._last_heard = time.monotonic()
        if not self.connected:
            log.info("Connected to the control plane as %s", self.name)
            self._last_complaint = ""
            self._update(connected=True, trouble=None)

    def _lost(self, reason: str, *, refused: bool) -> None:
        if reason != self._last_complaint:
            log.warning("Not connected to the control plane: %s", reason)
            self._last_complaint = reason
        if self.connected:
            self._lost_at = time.monotonic()
        trouble = self.trouble
        if refused:
            trouble = _token_refused
        elif trouble is None and time.monotonic() - self._last_heard > self._settings.max_offline.seconds:
            trouble = _offline_too_long
        self._update(connected=False, trouble=trouble)

    def _update(self, *, connected: bool, trouble: Callable[[], Failure] | None) -> None:
        if (connected, trouble) != (self.connected, self.trouble):
            self.connected, self.trouble = connected, trouble
            for listener in self.listeners:
                listener()


async def pause_before_reconnecting() -> None:
    """Spread out, because every sidecar of a replica loses it at once."""
    await asyncio.sleep(backoff(1, 0.3, 0.3))


def always(failure: Failure) -> bool:
    """For `Link.retry`: however long the control plane is away."""
    return True


def was_rejected(failure: Failure) -> bool:
    """Whether a `Link.call` failed for what it asked, so that asking again cannot help."""
    return _status(failure) is grpc.StatusCode.INVALID_ARGUMENT


def _status(failure: Failure) -> grpc.StatusCode | None:
    cause = failure.__cause__
    return cause.code() if isinstance(cause, grpc.aio.AioRpcError) else None


def _token_refused() -> Failure:
    message = "This sidecar's token is not valid: the control plane refuses it, and the sidecar's log says why."
    return Failure(Code.NOT_ALLOWED, message, "Tell a person.")


def _offline_too_long() -> Failure:
    return unavailable("The sidecar has been without its control plane for too long to trust its policy.")
