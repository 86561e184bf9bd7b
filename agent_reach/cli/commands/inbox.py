"""`reach inbox`."""

from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.v1 import inbox_pb2 as pb
from agent_reach.v1.inbox_pb2_grpc import InboxStub

app = typer.Typer()


@app.command()
def inbox(
    kind: Annotated[str, typer.Option(help="Only notices of this kind.")] = "",
    dismiss: Annotated[str, typer.Option(metavar="ID", help="Close this notice first.")] = "",
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person."""
    with control(control_plane, InboxStub) as service:
        if dismiss:
            service.Dismiss(pb.Notice(id=dismiss))
        notices = service.List(pb.ListNoticesRequest(kind=kind)).notices
    columns = ("id", "time", "kind", "agent", "subject", "message")
    show(map(record_of, notices), columns, as_json, empty="The inbox is empty.")
