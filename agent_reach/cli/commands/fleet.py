"""Commands for the fleet of sidecars: adding them to pods, watching them, and pausing their calls."""

from typing import Annotated

import typer

from agent_reach.catalog.scalars import money
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Agent, Capability, Context, pairs
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.cli.manifests import manifests
from agent_reach.cli.manifests.sidecar import Sidecar
from agent_reach.core.audit.display import plain
from agent_reach.runtime.tls import PLAINTEXT_HELP
from agent_reach.v1 import fleet_pb2, limits_pb2, registry_pb2
from agent_reach.v1.fleet_pb2_grpc import ConditionsStub, FleetStub
from agent_reach.v1.limits_pb2_grpc import LimitsStub
from agent_reach.v1.registry_pb2_grpc import PausesStub

Connector = Annotated[str, typer.Option(help="Every capability of one connector.")]
Actions = Annotated[bool, typer.Option("--actions", help="Every action. Queries go on.")]

_SEEN_IN_CALLS = ("failing", "on fallback", "unsteady")  # for any other state, a note gives the cause once


def status(control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """Show each connected sidecar, the catalog version that it serves, and whatever is in trouble."""
    with control(control_plane, FleetStub) as fleet:
        reply = fleet.GetStatus(fleet_pb2.GetStatusRequest())
    with control(control_plane, ConditionsStub) as service:
        conditions = service.List(fleet_pb2.ListConditionsRequest()).conditions
    if not as_json:
        typer.echo(f"Catalog version {reply.version}." if reply.version else "No catalog was applied yet.")
    records = [record_of(sidecar) | {"current": sidecar.version == reply.version} for sidecar in reply.sidecars]
    show(records, ("agent", "name", "version", "current"), as_json, empty="No sidecar is connected.")
    disabled = {f"{name} is disabled: {why}" for sidecar in reply.sidecars for name, why in sidecar.disabled.items()}
    down = {
        f"{each.agent} cannot call the connector {name}: {why.rstrip('.')}."
        for each in reply.sidecars
        for name, why in each.down.items()
        if not any(why in note for note in reply.notes)
    }
    ailing = [
        f"{each.capability} is {each.state}. {each.reason}" for each in conditions if each.state in _SEEN_IN_CALLS
    ]
    for note in (
        *sorted(disabled),
        *sorted(down),
        *ailing,
        *reply.notes,
        *(f"PROBLEM: {problem}" for problem in reply.problems),
    ):
        typer.echo(plain(note), err=as_json)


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


def inject(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="Manifests, in YAML or JSON. - is standard input.")],
    only: Annotated[list[str] | None, typer.Option(help="A workload's name. By default, all of them.")] = None,
    image: Annotated[str, typer.Option(help="The sidecar's image.")] = Sidecar.image,
    config_map: Annotated[str, typer.Option(help="Holds the control plane's address and CA.")] = Sidecar.config_map,
    audience: Annotated[str, typer.Option(help="Of the service-account token.")] = Sidecar.audience,
    plaintext: Annotated[bool, typer.Option("--plaintext", help=PLAINTEXT_HELP)] = False,
    mcp: Annotated[bool, typer.Option("--mcp", help="Serve MCP on 127.0.0.1:7450.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="Serve Prometheus on the pod's port 7464.")] = False,
    env: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, for the sidecar's environment.")] = None,
) -> None:
    """Print Kubernetes manifests with the sidecar added to their pods."""
    sidecar = Sidecar(image, config_map, audience, plaintext, mcp, metrics, pairs(env))
    typer.echo(manifests.inject(file.read(manifests.MAX_BYTES + 1), sidecar, only or ()).encode(), nl=False)
