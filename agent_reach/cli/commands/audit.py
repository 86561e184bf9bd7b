"""`reach audit`."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Instant, Pattern
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.audit.display import csv_lines, microseconds, status_name
from agent_reach.core.audit.outcomes import SELECTIONS, summary
from agent_reach.v1.audit_pb2 import AuditQuery
from agent_reach.v1.audit_pb2_grpc import AuditStub

TABLE_ROWS = 50


def audit(
    agent: str = "",
    capability: Pattern = "",
    run_id: str = "",
    trace_id: str = "",
    status: Annotated[str, typer.Option(help="ok, degraded, denied, timeout or error.")] = "",
    code: Annotated[str, typer.Option(help="An error code, such as RATE_LIMITED.")] = "",
    failed: Annotated[bool, typer.Option("--failed", help="Only calls that have an error code.")] = False,
    outcome: Annotated[
        str, typer.Option(help="Only calls, as they stand now: any, worked, refused, failed, unsuccessful or a code.")
    ] = "",
    direct: Annotated[bool, typer.Option("--direct", help="Leave out the calls made for other calls.")] = False,
    text: Annotated[str, typer.Option(help="Occurs in the name, parameters, context or result, in any case.")] = "",
    since: Instant = "",
    until: Instant = "",
    limit: Annotated[
        int | None, typer.Option(min=0, help=f"Only the newest this many. By default {TABLE_ROWS}, or export all.")
    ] = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """Search or export the record of calls. Prints the oldest first."""
    if as_json and as_csv:
        raise ValueError("Give --json or --csv, not both.")
    query = AuditQuery(
        agent=agent,
        capability=capability,
        run_id=run_id,
        trace_id=trace_id,
        status=status_name(status),
        code=code.upper(),
        failed=failed,
        outcome=outcome.lower() if outcome.lower() in SELECTIONS else outcome.upper(),
        direct=direct,
        text=text,
        since_us=microseconds(since),
        until_us=microseconds(until),
        limit=limit if limit is not None else 0 if as_json or as_csv else TABLE_ROWS,
    )
    with control(control_plane, AuditStub) as service:
        records = records_matching(service, query)
        if as_csv:
            sys.stdout.buffer.writelines(csv_lines(records))
            return
        columns = ("id", "time", "agent", "run_id", "capability", "outcome", "changed", "cost", "latency_ms", "params")
        show(records if as_json else map(_row, records), columns, as_json, empty="No record matches.")


def _row(record: JsonObject) -> JsonObject:
    changed = record["outcome"]["changed"]
    params = exact_json.preview(record["params"], 120)  # an apply's are a whole catalog
    return record | {"outcome": summary(record), "changed": "" if changed == "no" else changed, "params": params}


def records_matching(service: AuditStub, query: AuditQuery) -> Iterator[JsonObject]:
    return (exact_json.loads(record) for page in service.Search(query) for record in page.records_json)
