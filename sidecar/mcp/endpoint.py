"""Serves MCP over HTTP, for `--mcp-listen`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach.adapters.dispatcher import Dispatcher
from agent_reach.adapters.keys import Keys
from agent_reach.common.failure import Failure
from agent_reach.core.limits.memory import UNCOUNTED_BYTES, Budget
from agent_reach.mcp.http import Endpoint
from agent_reach.mcp.server import ToolServer
from agent_reach.runtime.web import serving_http
from sidecar.api.service import SidecarService
from sidecar.core import Core
from sidecar.limits.memory import RequestHold
from sidecar.mcp.inside import InsideClient
from sidecar.pipeline.runner import DEFAULT_TIMEOUT

# Longer than clients keep a connection, so that none sends a request on one that is just being closed.
IDLE_SECONDS = 620
_BODY_GROWTH = 8  # a body is kept, decoded, for as long as its call runs


@asynccontextmanager
async def serving_mcp(core: Core, service: SidecarService, address: str) -> AsyncIterator[None]:
    server = ToolServer(Dispatcher(InsideClient(core, service), Keys()))
    endpoint = Endpoint(server, address, core.settings.mcp_host or ())
    app = _within(core.memory.http_bodies, endpoint)
    # Sessions end first, or their open streams would hold the listener up.
    async with serving_http("MCP", app, address, None, idle_seconds=IDLE_SECONDS), endpoint.running():
        yield


def _within(budget: Budget, app: ASGIApp) -> ASGIApp:
    """Reads a large body only as there is memory for it. `app` reads a whole body before it begins to answer."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        hold = RequestHold(DEFAULT_TIMEOUT / 2, budget=budget)

        async def receive_with_room() -> Message:
            message = await receive()
            if (size := len(message.get("body", b""))) > UNCOUNTED_BYTES:
                await hold.reserve(_BODY_GROWTH * size, has=2 * size)
            return message

        try:
            await app(scope, receive_with_room, send)
        except Failure as failure:
            await PlainTextResponse(f"{failure} Nothing was sent.", 503, {"retry-after": "1"})(scope, receive, send)
        finally:
            hold.release()

    return serve
