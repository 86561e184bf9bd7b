"""A connection to NATS that never reconnects by itself, since the client would then send what it had buffered."""

import asyncio
import re
import ssl
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from nats import errors
from nats.aio.client import Client

from agent_reach.common.failure import Effect, Failure, transient
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError, reported, too_large
from agent_reach.connectors.nats.spec import NatsSettings
from agent_reach.replies.reply import Reply
from agent_reach.replies.values import unlabelled_value
from agent_reach.runtime.memory import decoded

T = TypeVar("T")

_FORBIDDEN = re.compile(r'permissions violation for publish to "(.*)"', re.IGNORECASE)


async def open_nats(settings: NatsSettings, credential: Credential | None, **options: Any) -> Client:
    """Connects, or raises `OSError`. `options` are those of `Client.connect`."""
    if credential and credential.kind == "basic":
        options |= {"user": credential.name, "password": credential.secret}
    elif credential and credential.kind == "bearer":
        options["token"] = credential.secret
    elif credential:
        raise ConnectionError("NATS takes a `basic` or `bearer` credential")
    if settings.ca_file:
        options["tls"] = ssl.create_default_context(cafile=settings.ca_file)
    client = Client()
    try:
        await client.connect(
            settings.urls, allow_reconnect=False, max_reconnect_attempts=1, reconnect_time_wait=0, **options
        )
    except BaseException as error:
        with suppress(Exception):
            await client.close()
        if not isinstance(error, errors.Error):
            raise
        if "authorization violation" in str(error).lower():
            raise CredentialRefusedError from None
        raise ConnectionError(str(error).removeprefix("nats: ")) from None
    return client


class NatsConnection:
    def __init__(self, name: str) -> None:
        self._name = name
        # The server reports a lost connection or a forbidden subject apart from any request.
        # So each request also waits on a future here, kept with its subject, which such an error completes.
        self._interrupts: dict[asyncio.Future[Exception], str] = {}

    async def open(self, settings: NatsSettings, credential: Credential | None) -> None:
        # With no buffer, a message is written before the PING that confirms it, which could otherwise overtake it.
        self._client = await open_nats(
            settings, credential, error_cb=self._on_error, closed_cb=self._on_closed, pending_size=1, ping_interval=20
        )

    def is_usable(self) -> bool:
        return self._client.is_connected

    async def close(self) -> None:
        async with asyncio.timeout(2):
            await self._client.close()

    async def ping(self) -> None:
        await self._watch("", self._client.flush())

    def check_size(self, data: bytes, headers: dict[str, str]) -> None:
        framed = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        if len(data) + len(f"NATS/1.0\r\n{framed}\r\n".encode() if headers else b"") > self._client.max_payload:
            raise too_large(f"{self._name} takes messages of up to {self._client.max_payload} bytes", Effect.NONE)

    async def request(self, subject: str, data: bytes, headers: dict[str, str], timeout: float) -> Reply:
        message = await self._watch(subject, self._client.request(subject, data, timeout, headers=headers or None))
        answered = {name.lower(): value for name, value in (message.headers or {}).items()}
        body = await decoded(message.data, unlabelled_value, unsolicited=True) if message.data else None
        # The convention of NATS services, whose codes are usually HTTP's.
        if (code := answered.get("nats-service-error-code")) is None:
            return Reply(body, 200, answered)
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 500
        return Reply({"message": answered.get("nats-service-error", ""), "data": body}, status, answered)

    async def publish(self, subject: str, data: bytes, headers: dict[str, str], timeout: float) -> Reply:
        async def publish_and_confirm() -> None:
            await self._client.publish(subject, data, headers=headers or None)
            await self._client.flush(int(timeout) + 1)

        await self._watch(subject, publish_and_confirm())
        return Reply({"published": True})

    async def _watch(self, subject: str, work: Coroutine[Any, Any, T]) -> T:
        # The work runs in a task of its own, because the client swallows a cancellation while it writes.
        task: asyncio.Future[Any] = asyncio.create_task(work)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        interrupt: asyncio.Future[Exception] = asyncio.Future()
        self._interrupts[interrupt] = subject.lower()
        try:
            await asyncio.wait([task, interrupt], return_when=asyncio.FIRST_COMPLETED)
            if interrupt.done() and (isinstance(interrupt.result(), Failure) or not task.done()):
                raise interrupt.result()
            result: T = task.result()
            return result
        except errors.NoRespondersError:
            raise transient(f"Nothing on {self._name} is listening to {subject}.") from None
        except TimeoutError:
            raise
        except errors.Error:
            raise ConnectionError("the connection was lost") from None
        finally:
            del self._interrupts[interrupt]
            task.cancel()

    async def _on_error(self, error: Exception) -> None:
        if forbidden := _FORBIDDEN.search(str(error)):
            for interrupt, subject in self._interrupts.items():
                if subject == forbidden[1].lower() and not interrupt.done():
                    interrupt.set_result(
                        reported(self._name, f"the credential may not publish to {subject}", Effect.NONE)
                    )

    async def _on_closed(self) -> None:
        for interrupt in self._interrupts:
            if not interrupt.done():
                interrupt.set_result(ConnectionError("the connection was lost"))
