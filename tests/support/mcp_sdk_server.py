"""An MCP server on the official SDK. `python -m tests.support.mcp_sdk_server PORT` serves it on streamable HTTP."""

import asyncio
import sys
from collections import Counter

import uvicorn
from mcp.server.mcpserver import Context, MCPServer


def application():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    async def repeat(text: str, times: int = 1) -> str:
        return text * times

    carts = Counter()

    @server.tool()
    async def add_to_cart(ctx: Context) -> int:
        session = ctx.request_context.request.headers.get("mcp-session-id")
        carts[session] += 1
        return carts[session]

    @server.tool()
    async def hang() -> None:
        await asyncio.sleep(600)

    return server.streamable_http_app()


if __name__ == "__main__":
    uvicorn.run(application(), host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
