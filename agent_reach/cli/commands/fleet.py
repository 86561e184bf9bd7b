"""Commands that watch and stop what is running."""

from typing import Annotated

import typer

from agent_reach.catalog.scalars import money
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.cli.commands.pairs import Context, pairs
from agent_reach.core.audit.display import plain
from agent_reach.v1 import fleet_pb2, limits_pb2, registry_pb2
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from agent_reach.v1.limits_pb2_grpc import LimitsStub
from agent_reach.v1.registry_pb2_grpc import PausesStub

app = typer.Typer()

Agent = Annotated[str, typer.Option(help="One agent.")]
Connector = Annotated[str, typer.Option(help="Every capability of one connector.")]
Capability = Annotated[str, typer.Option(help="One capability.")]
Actions = Annotated[bool, typer.Option("--actions", help="Every action. Queries go on.")]


@app.command()
def status(control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """Show each connected sidecar, and the catalog version that it serves."""
    with control(control_plane, FleetStub) as fleet:
        reply = fleet.GetStatus(fleet_pb2.GetStatusRequest())
    if not as_json:
        typer.echo(f"Catalog version {reply.version}." if reply.version else "No catalog was applied yet.")
    records = [record_of(sidecar) | {"current": sidecar.version == reply.version} for sidecar in reply.sidecars]
    show(records, ("agent", "name", "version", "current"), as_json, empty="No sidecar is connected.")
    disabled = {f"{name} is disabled: {why}" for sidecar in reply.sidecars for name, why in sidecar.disabled.items()}
    for note in (*sorted(disabled), *reply.notes, *(f"PROBLEM: {problem}" for problem in reply.problems)):
        typer.echo(plain(note), err=as_json)


@app.command()
def pause(
    agent: Agent = "",
    connector: Connector = "",
    capability: Capability = "",
    actions: Actions = False,
    reason: Annotated[str, typer.Option(help="Shown to operators and agents.")] = "",
    control_plane: ControlPlane = None,
) -> None:
    """Stop calls until `reach resume`, whatever is applied meanwhile."""
    stop = _stop(agent, connector, capability, actions)
    stop.reason = reason
    with control(control_plane, PausesStub) as pauses:
        _show_pauses(pauses.Pause(stop))


@app.command()
def resume(
    agent: Agent = "",
    connector: Connector = "",
    capability: Capability = "",
    actions: Actions = False,
    control_plane: ControlPlane = None,
) -> None:
    """Lift a pause."""
    with control(control_plane, PausesStub) as pauses:
        _show_pauses(pauses.Resume(_stop(agent, connector, capability, actions)))


@app.command()
def budget(
    agent: Agent = "",
    run_id: Annotated[str, typer.Option(help="Also show this run's budget.")] = "",
    context: Context = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Show what each budget has spent in its current period."""
    with control(control_plane, LimitsStub) as limits:
        report = limits.GetBudgets(limits_pb2.GetBudgetsRequest(agent=agent, run_id=run_id, context=pairs(context)))
    records = (
        {
            "agent": use.agent,
            "budget": use.budget,
            "limit": money(use.limit_micros),
            "spent": money(use.spent_micros),
            "reserved": money(use.reserved_micros),
            "left": money(max(0, use.limit_micros - use.spent_micros - use.reserved_micros)),
            "resets": use.resets,
        }
        for use in report.budgets
    )
    show(records, ("agent", "budget", "spent", "reserved", "left", "resets"), as_json, empty="No budget applies.")


def _stop(agent: str, connector: str, capability: str, actions: bool) -> registry_pb2.Stop:
    names = {"agent": agent, "connector": connector, "capability": capability, "actions": "all" if actions else ""}
    stops = [registry_pb2.Stop(scope=scope, name=name) for scope, name in names.items() if name]
    if len(stops) != 1:
        raise ValueError("Give exactly one of --agent, --connector, --capability and --actions.")
    return stops[0]


def _show_pauses(reply: registry_pb2.Stops) -> None:
    show(map(record_of, reply.stops), ("scope", "name", "author", "reason"), False, empty="Nothing is paused.")
    for warning in reply.warnings:
        typer.echo(f"Warning: {warning}", err=True)
