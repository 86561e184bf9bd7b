"""Opens a WebSocket, and hands each message on it to the call that is waiting for it."""

import asyncio
import itertools
import logging
import ssl
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.protocol import State
from websockets.typing import Subprotocol

from agent_reach.catalog.expressions import Condition, Expression
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.common.failure import Effect
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError, too_large
from agent_reach.connectors.http.signing import signer_for
from agent_reach.connectors.websocket.spec import WebSocketSettings
from agent_reach.replies.reply import Reply
from agent_reach.replies.values import unlabelled_value
from agent_reach.runtime.memory import decoded, is_too_dense, largest_value
from agent_reach.runtime.offload import LARGE_BYTES
from agent_reach.runtime.proxies import proxy_for

# The library's debug log holds the handshake, credential included.
_logger = logging.getLogger(__name__)
_logger.setLevel(logging.WARNING)


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # following one would take a credential in a header to another origin


async def open_websocket(settings: WebSocketSettings, credential: Credential | None) -> ClientConnection:
    """Connects, or raises `OSError`."""
    headers = {name.lower(): value for name, value in settings.headers.items()}
    url = signer_for(credential).sign(settings.url, headers) if credential else settings.url
    try:
        return await _ConnectWithoutRedirects(
            url,
            additional_headers=headers,
            subprotocols=[Subprotocol(name) for name in settings.subprotocols] or None,
            ssl=ssl.create_default_context(cafile=settings.ca_file) if url.startswith("wss") else None,
            proxy=proxy_for(settings.url),
            max_size=settings.max_message_bytes,
            max_queue=2,
            close_timeout=2,
            logger=_logger,
        )
    except InvalidStatus as error:
        if error.response.status_code in (401, 403):
            raise CredentialRefusedError from None
        raise ConnectionError(f"it answered the handshake with {error.response.status_code}") from None
    except WebSocketException as error:
        raise ConnectionError(f"the handshake failed ({type(error).__name__})") from None


class Conversation:
    def __init__(self, socket: ClientConnection, settings: WebSocketSettings) -> None:
        self._socket = socket
        self._settings = settings
        self._reply_id = settings.reply_id or Expression(f"body.{exact_json.dumps(settings.id_field or 'id')}")
        self._numbers = itertools.count(1)
        self._waiting: dict[str, tuple[asyncio.Future[Reply | bytes | Exception], Condition | None]] = {}
        self._is_spent = False
        self._reading: asyncio.Task[None] | None = None

    def is_usable(self) -> bool:
        return not self._is_spent and self._socket.state is State.OPEN

    async def close(self) -> None:
        await self._socket.close()

    async def ping(self) -> None:
        await (await self._socket.ping())

    async def ask(self, message: JsonObject | bytes, reply_when: Condition | None) -> Reply:
        """Sends fields, to which an id is added, or bytes, after which the connection is not used again."""
        if isinstance(message, bytes):
            key, self._is_spent = "", True
        else:
            number = next(self._numbers)
            key, message = str(number), exact_json.encode(message | {self._settings.id_field: number})
        answer: asyncio.Future[Reply | bytes | Exception] = asyncio.Future()
        self._waiting[key] = answer, reply_when
        self._reading = self._reading or asyncio.create_task(self._read())
        try:
            await self._socket.send(message, text=True)
            if isinstance(reply := await answer, Exception):
                raise reply
            return (
                Reply(await decoded(reply, unlabelled_value, unsolicited=True)) if isinstance(reply, bytes) else reply
            )
        except ConnectionClosed as closed:
            raise self._explain(closed) from None
        finally:
            del self._waiting[key]

    async def _read(self) -> None:
        try:
            while True:
                if not self._deliver(await self._socket.recv(decode=False)):
                    await self._socket.close(CloseCode.MESSAGE_TOO_BIG)
        except ConnectionClosed as closed:
            for answer, _ in self._waiting.values():
                if not answer.done():
                    answer.set_result(self._explain(closed))

    def _deliver(self, message: bytes) -> bool:
        """False if the message is too large to decode. A large one is handed on as bytes, for its call to decode."""
        if is_too_dense(message, largest_value()):
            return False
        reply = Reply(unlabelled_value(message))
        number: Json = None
        with suppress(ValueError):
            number = self._reply_id.search(reply.facts()) if self._settings.id_field else ""
        if waiting := self._waiting.get(as_text(number)):
            answer, condition = waiting
            if not answer.done() and (condition is None or condition.holds(reply.facts())):
                answer.set_result(message if len(message) > LARGE_BYTES else reply)
        return True

    def _explain(self, closed: ConnectionClosed) -> Exception:
        if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
            limit = self._settings.max_message_bytes
            return too_large(
                f"A message was larger than {limit} bytes (max_message_bytes), or too large to decode", Effect.UNKNOWN
            )
        return ConnectionError(f"the connection was closed{f' with code {closed.rcvd.code}' if closed.rcvd else ''}")
