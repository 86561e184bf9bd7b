"""`reach subscribe` and `reach dead-letters`."""

import contextlib
import secrets
from typing import Annotated

import typer

from agent_reach import Client, ReachError
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Context, Sidecar, UserToken, pairs
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.core.audit.display import plain
from agent_reach.v1 import events_pb2 as pb
from agent_reach.v1.events_pb2_grpc import DeadLettersStub

dead_letters = typer.Typer()

Ids = Annotated[list[str], typer.Argument(metavar="ID...")]

_GAP = "Events were missed before this one."
_EVENT_FIELDS = ("cursor", "data", "gap", "failures", "truncated", "ref", "summary")


def subscribe(
    capability: str,
    params: Annotated[str, typer.Argument(help="A JSON object, which filters the events.")] = "{}",
    consumer: Annotated[
        str, typer.Option(help="Consume under this name. Without one, only watch for new events.")
    ] = "",
    count: Annotated[int, typer.Option(min=0, help="Stop after so many events.")] = 0,
    sidecar: Sidecar = None,
    context: Context = None,
    user_token: UserToken = "",
    max_tokens: Annotated[int, typer.Option(min=0, help="The most tokens that each event may take.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print a subscription's events, one a line. Each is acknowledged once it is printed."""
    with contextlib.suppress(KeyboardInterrupt), Client(sidecar) as client:
        name = consumer or f"watch-{secrets.token_hex(8)}"
        events = client.subscribe(
            capability,
            params,
            consumer=name,
            from_now=not consumer,
            context=pairs(context),
            user_token=user_token,
            max_tokens=max_tokens,
        )
        try:
            for number, event in enumerate(events, 1):
                if as_json:
                    show([{field: getattr(event, field) for field in _EVENT_FIELDS}], (), as_json)
                else:
                    for note in filter(None, [_GAP if event.gap else "", event.summary]):
                        typer.echo(plain(note), err=True)
                    typer.echo(plain(event.data_json))
                event.ack()
                if number == count:
                    break
        except ReachError as error:
            raise ValueError(plain(str(error))) from None


@dead_letters.callback(invoke_without_command=True)
def list_dead_letters(
    command: typer.Context,
    capability: Annotated[str, typer.Option(help="Only this subscription's.")] = "",
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """List the events that could not be delivered, and retry or discard them."""
    command.obj = control_plane
    if not command.invoked_subcommand:
        with control(control_plane, DeadLettersStub) as service:
            letters = map(record_of, service.List(pb.ListDeadLettersRequest(capability=capability)))
            columns = ("id", "time", "capability", "agent", "consumer", "reason")
            show(letters, columns, as_json, empty="There are no dead letters.")


@dead_letters.command()
def retry(command: typer.Context, ids: Ids, control_plane: ControlPlane = None) -> None:
    """Deliver events again, each to its own consumer."""
    _decide(control_plane or command.obj, ids, again=True)


@dead_letters.command()
def discard(command: typer.Context, ids: Ids, control_plane: ControlPlane = None) -> None:
    """Give events up for good."""
    _decide(control_plane or command.obj, ids, again=False)


def _decide(control_plane: str | None, ids: list[str], *, again: bool) -> None:
    with control(control_plane, DeadLettersStub) as service:
        for identifier in ids:
            service.Decide(pb.DeadLetterDecision(id=identifier, retry=again, discard=not again))
            typer.echo(f"{identifier} will be delivered again." if again else f"{identifier} is discarded.")
