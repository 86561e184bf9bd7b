"""`reach report`."""

from collections.abc import Iterable, Iterator, Mapping

import typer

from agent_reach.catalog.scalars import money
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Instant, Pattern
from agent_reach.cli.commands.output import AsJson, duration, record_of, show
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.audit.display import microseconds
from agent_reach.v1 import audit_pb2 as pb
from agent_reach.v1.audit_pb2_grpc import ReportsStub
from agent_reach.v1.fleet_pb2 import ListConditionsRequest
from agent_reach.v1.fleet_pb2_grpc import ConditionsStub


def report(
    since: Instant = "24h",
    until: Instant = "",
    agent: str = "",
    capability: Pattern = "",
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Sum up a period's calls, and suggest changes to the catalog."""
    request = pb.ReportRequest(
        since_us=microseconds(since), until_us=microseconds(until), agent=agent, capability=capability
    )
    with control(control_plane, ReportsStub) as service:
        figures, advice = service.Report(request), service.Advise(request)
    with control(control_plane, ConditionsStub) as conditions:
        health = conditions.List(ListConditionsRequest())
    now = {each.capability: each for each in health.conditions}
    if as_json:
        listed = [record_of(now[each.name]) for each in figures.capabilities if each.name in now]
        show([record_of(figures) | record_of(advice) | {"conditions": listed}], (), as_json)
        return
    period = f"From {rfc3339(figures.since_us / 1e6)} to {rfc3339(figures.until_us / 1e6)}"
    typer.echo(period if figures.capabilities else f"{period}, no call was made.")
    for title, rows in _tables(figures, advice, {name: each.state for name, each in now.items()}):
        if table := list(rows):
            typer.echo(f"\n{title}")
            show(table, list(table[0]), False)
    if advice.calls_read:
        since = rfc3339(advice.read_since_us / 1e6)
        typer.echo(f"\nPatterns were looked for in the newest {advice.calls_read:,} calls, since {since}.")


def _tables(
    figures: pb.CallReport, advice: pb.Advice, states: Mapping[str, str]
) -> Iterator[tuple[str, Iterable[JsonObject]]]:
    covered = {each.agent: _share(each.answered, each.asked) for each in figures.coverage}
    agents = [_row("agent", each) | {"coverage": covered.get(each.name, "")} for each in figures.agents]
    yield "Agents", [*agents, _row("agent", figures.total) | {"coverage": ""}] if len(agents) > 1 else agents
    yield (
        "Capabilities",
        (
            _row("capability", each) | {"now": states.get(each.name, ""), "failures": _causes(each)}
            for each in figures.capabilities
        ),
    )
    unanswered = [(each.agent, intent) for each in figures.coverage for intent in each.unanswered[:5]]
    yield "Intents that nothing fitted", ({"agent": agent, **record_of(intent)} for agent, intent in unanswered)
    yield "Repeated queries, which a `cache` would spare", map(_repeat, advice.repeated_queries)
    yield "Parameters that keep failing, which `hints` or `clean` may mend", map(record_of, advice.failing_parameters)
    yield "Grants that were not used", map(_grant, advice.unused_grants)
    yield "What tends to follow, to suggest in `result.next_steps`", map(_sequence, advice.next_steps)
    yield "Sequences that could be a workflow", map(_sequence, advice.workflows)


def _row(column: str, figures: pb.Figures) -> JsonObject:
    return {
        column: figures.name or "(all)",
        "calls": figures.calls,
        "success": _share(figures.succeeded, figures.calls),
        "p50": duration(figures.p50_us),
        "p95": duration(figures.p95_us),
        "spend": money(figures.cost_micros),
        "tokens_saved": figures.tokens_saved,
    }


def _share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part * 1000 // whole / 10:g}%" if whole else ""


def _causes(figures: pb.Figures) -> str:
    return ", ".join(f"{cause.code} {cause.calls}" for cause in figures.causes[:3])


def _repeat(query: pb.RepeatedQuery) -> JsonObject:
    about = {"agent": query.agent, "capability": query.capability, "calls": query.calls}
    return about | {"wasted": money(query.wasted_micros), "params": query.params_json[:80]}


def _grant(grant: pb.UnusedGrant) -> JsonObject:
    return {"agent": grant.agent, "grant": grant.grant, "used": "never" if grant.never else "at other times"}


def _sequence(sequence: pb.CallSequence) -> JsonObject:
    return {"calls": " -> ".join(sequence.capabilities), "times": sequence.times, "share": f"{sequence.share:.0%}"}
