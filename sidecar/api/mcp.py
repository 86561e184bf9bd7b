"""Serves MCP over HTTP, for `--mcp-listen`."""

from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Unpack

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach.adapters.dispatcher import Dispatcher
from agent_reach.adapters.keys import Keys
from agent_reach.common.discovery import Listing, Resolution
from agent_reach.common.failure import Failure
from agent_reach.common.wire import DEFAULT_MESSAGE_BYTES
from agent_reach.core.search.answers import Question
from agent_reach.mcp.http import Endpoint
from agent_reach.mcp.server import ToolServer
from agent_reach.runtime.memory import UNCOUNTED_BYTES, MemoryPool
from agent_reach.runtime.web import serving_http
from agent_reach.sdk.arguments import CallOptions, milliseconds
from agent_reach.sdk.confirmations import with_confirmations
from agent_reach.sdk.discovery import listing_in
from agent_reach.sdk.outcome import Outcome
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.api.service import SidecarService
from sidecar.pipeline.call import Call, Request
from sidecar.pipeline.memory import RequestReservation
from sidecar.pipeline.runner import DEFAULT_TIMEOUT

# Longer than clients keep a connection, so that none sends a request on one that is just being closed.
IDLE_SECONDS = 620
_BODY_GROWTH = 8  # a body is kept, decoded, for as long as its call runs


class InProcessClient:
    """The SDK's client without the network: the same messages, handed straight to the service."""

    def __init__(self, service: SidecarService) -> None:
        self._resolver, self._service = service.resolver, service

    async def call(self, capability: str, params: str, /, **options: Any) -> Outcome:
        confirm = options.pop("confirm", None)
        if timeout := options.pop("timeout", None):
            options["timeout_ms"] = milliseconds(timeout)
        message = pb.Call(capability=capability, params_json=params, **options)
        return Outcome(await (with_confirmations(self._send, message, confirm) if confirm else self._send(message)))

    def _send(self, message: pb.Call) -> Awaitable[pb.Outcome]:
        return self._service.answer(message, DEFAULT_MESSAGE_BYTES)

    async def resolve(self, intent: str, /, *, top_k: int = 0, **options: Unpack[CallOptions]) -> Resolution:
        run_id, context, token = options.get("run_id", ""), options.get("context", {}), options.get("user_token", "")
        asker = Call(Request("", {}, run_id, context, user_token=token))
        return (await self._resolver.find(Question.of(intent, top_k), asker)).resolution

    async def capabilities(self, **request: Any) -> Listing:
        return listing_in(await self._service.listings.answer(pb.ListRequest(**request)))


@asynccontextmanager
async def serving_mcp(
    service: SidecarService, address: str, hosts: Iterable[str], memory: MemoryPool
) -> AsyncIterator[None]:
    server = ToolServer(Dispatcher(InProcessClient(service), Keys()))
    endpoint = Endpoint(server, address, hosts)
    app = _within(memory, endpoint)
    # Sessions end first, or their open streams would hold the listener up.
    async with serving_http("MCP", app, address, None, idle_seconds=IDLE_SECONDS), endpoint.running():
        yield


def _within(pool: MemoryPool, app: ASGIApp) -> ASGIApp:
    """Reads a large body only as there is memory for it. `app` reads a whole body before it begins to answer."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        reservation = RequestReservation(DEFAULT_TIMEOUT / 2, pool=pool)

        async def receive_with_room() -> Message:
            message = await receive()
            if (size := len(message.get("body", b""))) > UNCOUNTED_BYTES:
                await reservation.reserve(_BODY_GROWTH * size, has=2 * size)
            return message

        try:
            await app(scope, receive_with_room, send)
        except Failure as failure:
            await PlainTextResponse(f"{failure} Nothing was sent.", 503, {"retry-after": "1"})(scope, receive, send)
        finally:
            reservation.release()

    return serve
