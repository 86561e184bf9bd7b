"""`reach console`."""

from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.v1.console_pb2 import CreateLinkRequest
from agent_reach.v1.console_pb2_grpc import ConsoleStub

app = typer.Typer()


@app.command()
def console(
    console_url: Annotated[str, typer.Option(help="Where browsers find it. By default, where it listens.")] = "",
    control_plane: ControlPlane = None,
) -> None:
    """Print a link that signs one browser in to the web console, as you."""
    with control(control_plane, ConsoleStub) as service:
        typer.echo(service.CreateLink(CreateLinkRequest(console_url=console_url)).url)
