"""`reach credentials`."""

import getpass
import sys
from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.v1 import credentials_pb2 as pb
from agent_reach.v1.credentials_pb2_grpc import CredentialsStub

credentials = typer.Typer(help="See and replace credentials. No command prints a secret.", no_args_is_help=True)

_COLUMNS = ("name", "kind", "source", "expires", "problem")


@credentials.command("list")
def list_credentials(control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List credentials, where their secrets come from, and whether they can be used."""
    with control(control_plane, CredentialsStub) as service:
        states = service.List(pb.ListCredentialsRequest()).credentials
    show(map(record_of, states), _COLUMNS, as_json, empty="The catalog has no credentials.")


@credentials.command("set")
def set_secret(
    name: Annotated[str, typer.Argument(help="The credential's name in the catalog.")],
    field: Annotated[str, typer.Option(help="Which of several secrets: client_secret, or header:NAME.")] = "",
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Replace a credential's secret with one from standard input, so that it shows in no process list."""
    secret = getpass.getpass("Secret: ") if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig")
    with control(control_plane, CredentialsStub) as service:
        state = service.Set(pb.SetCredentialRequest(name=name, field=field, secret=secret))
    show([record_of(state)], _COLUMNS, as_json)


@credentials.command()
def rekey(control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """Encrypt everything that is stored with the control plane's primary master key."""
    with control(control_plane, CredentialsStub) as service:
        counts = service.Rekey(pb.RekeyRequest())
    show([record_of(counts)], ("rewritten", "unreadable"), as_json)
    if counts.unreadable:
        raise ValueError("Some values are under neither REACH_MASTER_KEY nor REACH_SECONDARY_MASTER_KEY.")
