"""`reach replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_reach.cli.commands.audit import records_matching
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Instant, Pattern, Variables
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.common import exact_json
from agent_reach.common.defaults import usual_catalog
from agent_reach.core.audit.display import microseconds, plain
from agent_reach.v1.audit_pb2 import AuditQuery
from agent_reach.v1.audit_pb2_grpc import AuditStub
from agent_reach.validation.files import CatalogFiles

if TYPE_CHECKING:
    from agent_reach.cli.replay.verdict import Verdict


def replay(
    run_or_trace_id: Annotated[str, typer.Argument(help="By default, the newest calls.", show_default=False)] = "",
    catalog: Annotated[
        list[Path] | None, typer.Option(help="The edited catalog. May be repeated.", show_default="catalog.yaml")
    ] = None,
    variables: Variables = None,
    agent: str = "",
    capability: Pattern = "",
    since: Instant = "",
    until: Instant = "",
    limit: Annotated[int, typer.Option(min=1, help="Only the newest this many records.")] = 1000,
    live: Annotated[bool, typer.Option("--live", help="Send queries to their upstreams. Never an action.")] = False,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Show what recorded calls would do differently under a catalog. Exits with 1 if any would."""
    from agent_reach.cli.replay.offline import Replayer, can_replay

    files = CatalogFiles(*catalog or [usual_catalog()], variables=variables)
    edited = files.validated()
    query = AuditQuery(
        agent=agent, capability=capability, since_us=microseconds(since), until_us=microseconds(until), limit=limit
    )
    replayer = Replayer(edited)
    with control(control_plane, AuditStub) as service:
        query.run_id = run_or_trace_id
        records = list(records_matching(service, query))
        if run_or_trace_id and not records:
            query.run_id, query.trace_id = "", run_or_trace_id.lower()
            records = list(records_matching(service, query))
    verdicts = [replayer.replay(record) for record in records if can_replay(record)]
    if not verdicts:
        raise ValueError("No recorded call matches, so there is nothing to replay.")
    if live:
        from agent_reach.cli.replay.live import call_again  # no other command should wait for the Redis client to load

        call_again(verdicts, files, edited)
    if as_json:
        names = ("id", "time", "agent", "run_id", "capability", "given")
        about = ({name: each.record[name] for name in names} for each in verdicts)
        found = ({"changes": each.changes, "unknown": each.unknown} for each in verdicts)
        show(map(dict.__or__, about, found), (), as_json)
    else:
        _describe(verdicts, limit if len(records) == limit else 0)
    raise typer.Exit(any(verdict.changes for verdict in verdicts))


def _describe(verdicts: list["Verdict"], limit_reached: int) -> None:
    for verdict in verdicts:
        record = verdict.record
        if verdict.changes or verdict.unknown:
            given = exact_json.preview(record["given"])
            typer.echo(plain(f"{record['id']}  {record['time']}  {record['agent']}  {record['capability']} {given}"))
        for change in verdict.changes:
            before, after = (exact_json.as_text(change.get(side, "(absent)"))[:300] for side in ("before", "after"))
            typer.echo(plain(f"  {change['what']}: {before} -> {after}"))
        for reason in verdict.unknown:
            typer.echo(plain(f"  not compared: {reason}"))
    differing = sum(bool(verdict.changes) for verdict in verdicts)
    doubtful = sum(bool(verdict.unknown) for verdict in verdicts)
    typer.echo(f"Calls replayed: {len(verdicts)}. Would differ: {differing}. Not wholly compared: {doubtful}.")
    if limit_reached:
        typer.echo(f"Only the newest {limit_reached} records were read. Raise --limit for more.")
