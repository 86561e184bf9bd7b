"""`reach mcp`."""

import asyncio
import signal
from typing import Annotated

import typer

from agent_reach.cli.commands.calls import Sidecar
from agent_reach.cli.commands.pairs import Context, pairs
from agent_reach.mcp import check_installed

app = typer.Typer()


@app.command()
def mcp(
    sidecar: Sidecar = None,
    run_id: Annotated[str, typer.Option(help="The task or conversation of every call.")] = "",
    context: Context = None,
) -> None:
    """Serve a sidecar's capabilities to an MCP client, on standard input and output."""
    check_installed()
    from agent_reach.mcp.stdio import serve

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing else stops the thread that reads standard input
    asyncio.run(serve(sidecar, {"run_id": run_id, "context": pairs(context)}))
