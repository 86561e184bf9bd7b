"""`reach accounts`."""

from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.v1 import accounts_pb2 as pb
from agent_reach.v1.accounts_pb2_grpc import AccountsStub

accounts = typer.Typer(help="See the accounts that people have connected. No token is printed.", no_args_is_help=True)

Credential = Annotated[str, typer.Argument(help="Only this credential's accounts.", show_default=False)]
User = Annotated[str, typer.Option(help="Only the accounts of the user with this name or id.")]


@accounts.command("list")
def list_accounts(
    credential: Credential = "", user: User = "", control_plane: ControlPlane = None, as_json: AsJson = False
) -> None:
    """List connected accounts."""
    with control(control_plane, AccountsStub) as service:
        found = list(service.List(pb.AccountFilter(name=credential, user=user)))
    found.sort(key=lambda account: (account.name, account.user))
    columns = ("name", "user", "agent", "connected", "problem")
    show(map(record_of, found), columns, as_json, empty="No account is connected.")


@accounts.command()
def connect(
    credential: Annotated[str, typer.Argument(help="A credential that has `account: shared`.")],
    control_plane: ControlPlane = None,
) -> None:
    """Print a link at which to connect the account that all callers share."""
    with control(control_plane, AccountsStub) as service:
        link = service.Connect(pb.ConnectAccountRequest(name=credential))
    typer.echo(link.url)
    typer.echo(f"Open it in a browser before {link.expires}. It works once, for whoever opens it.", err=True)


@accounts.command()
def disconnect(
    credential: Credential = "",
    user: User = "",
    everybody: Annotated[bool, typer.Option("--everybody", help="All of the credential's users.")] = False,
    control_plane: ControlPlane = None,
) -> None:
    """Delete a user's accounts, or a shared one. The next call asks for consent again."""
    if not (user or credential):
        raise ValueError("Name a credential, or give --user.")
    with control(control_plane, AccountsStub) as service:
        wanted = pb.AccountFilter(name=credential, user=user)
        if not (user or everybody) and any(account.user for account in service.List(wanted)):
            raise ValueError(f"Users have their own accounts of {credential}. Give --user, or --everybody.")
        count = service.Disconnect(wanted).count
    if not count:
        raise ValueError("No such account is connected. `reach accounts list` shows those that are.")
    typer.echo(f"Accounts disconnected: {count}.")
