"""Commands that give and withdraw access: tokens, and sign-in links for the console."""

from typing import Annotated, Literal

import typer

from agent_reach.catalog.scalars import Duration
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import duration_option
from agent_reach.v1.console_pb2 import CreateLinkRequest
from agent_reach.v1.console_pb2_grpc import ConsoleStub
from agent_reach.v1.tokens_pb2 import RevokeRequest
from agent_reach.v1.tokens_pb2_grpc import TokensStub


def token(
    agent: Annotated[str, typer.Option(help="Make a token for this agent's sidecars.")] = "",
    admin: Annotated[bool, typer.Option("--admin", help="Make a token for an operator.")] = False,
    name: Annotated[
        str, typer.Option(help="The operator's name, as records show it. By default, its part or role.")
    ] = "",
    role: Annotated[
        Literal["admin", "read-only", "approver", "team"], typer.Option(help="What the operator may do.")
    ] = "admin",
    part: Annotated[str, typer.Option(help="A team's part of the catalog.")] = "",
    prefix: Annotated[list[str] | None, typer.Option(help="How a team's names start. By default, 'PART.'")] = None,
    secret: Annotated[list[str] | None, typer.Option(help="Secrets that a team may use: env:BILLING_*.")] = None,
    host: Annotated[list[str] | None, typer.Option(help="Hosts that a team may reach: *.billing.internal.")] = None,
    service_account: Annotated[list[str] | None, typer.Option(help="Those that a team may list: billing/*.")] = None,
    ttl: Annotated[Duration | None, duration_option("How long it lasts: 30d for an agent, 12h for an admin.")] = None,
) -> None:
    """Print a token signed with REACH_MASTER_KEY."""
    # No other command should wait for cryptography to load.
    from agent_reach.runtime.tokens import MasterKey, Role, Team

    if bool(agent) == admin:
        raise ValueError("Give either --agent NAME or --admin.")
    if agent and role != "admin":
        raise ValueError("--role is for operators, and goes with --admin.")
    if (role == "team" and not part) or (role != "team" and (part or prefix or secret or host or service_account)):
        raise ValueError("--role team needs --part. That, --prefix, --secret, --host and --service-account need it.")
    if not all(prefix or ()):
        raise ValueError("An empty --prefix would match every name.")
    allowed = (tuple(patterns or ()) for patterns in (secret, host, service_account))
    team = Team(part, tuple(prefix or [f"{part}."]), *allowed) if part else None
    lifetime = (ttl or Duration("30d" if agent else "12h")).seconds
    typer.echo(
        MasterKey.from_environment().issue(
            Role.AGENT if agent else Role(role), agent or name or part or role, lifetime, team
        )
    )


def revoke_token(
    token: Annotated[str, typer.Argument(help="The token to revoke.", show_default=False)] = "",
    agent: Annotated[str, typer.Option(help="Revoke every token issued so far to this agent.")] = "",
    name: Annotated[str, typer.Option(help="Revoke every token issued so far to this operator.")] = "",
    control_plane: ControlPlane = None,
) -> None:
    """Refuse tokens from now on. A sidecar that holds one stops serving."""
    given = {field: value for field, value in {"token": token, "agent": agent, "admin": name}.items() if value}
    if len(given) != 1:
        raise ValueError("Give exactly one of a token, --agent and --name.")
    with control(control_plane, TokensStub) as tokens:
        revoked = tokens.Revoke(RevokeRequest(**given))
    typer.echo(revoked.summary)
    for warning in revoked.warnings:
        typer.echo(f"Warning: {warning}", err=True)


def console(
    console_url: Annotated[str, typer.Option(help="Where browsers find it. By default, where it listens.")] = "",
    control_plane: ControlPlane = None,
) -> None:
    """Print a link that signs one browser in to the web console, as you."""
    with control(control_plane, ConsoleStub) as service:
        typer.echo(service.CreateLink(CreateLinkRequest(console_url=console_url)).url)
