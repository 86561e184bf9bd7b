"""Serves one client on standard input and output, through a sidecar."""

import sys
from collections.abc import AsyncIterator
from typing import Any, cast

import anyio
from mcp.server.stdio import stdio_server

from agent_reach.adapters.dispatcher import Caller, Dispatcher
from agent_reach.adapters.keys import RememberedKeys
from agent_reach.connectors.mcp.numbers import mark_text
from agent_reach.mcp.server import ToolServer
from agent_reach.sdk.client import AsyncClient


async def serve(address: str | None, configured: Caller) -> None:
    async with AsyncClient(address) as client, stdio_server(cast(Any, _lines())) as (reading, writing):
        server = ToolServer(Dispatcher(client, RememberedKeys()), configured)
        async with server.announcing():
            await server.run(reading, writing, server.create_initialization_options())


async def _lines() -> AsyncIterator[bytes]:
    async for line in anyio.wrap_file(sys.stdin.buffer):
        yield mark_text(line)
