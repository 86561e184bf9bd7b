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
    text: Annotated[str, typer.Option(help="Occurs in the parameters or the context, in any case.")] = "",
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
        columns = ("id", "time", "agent", "run_id", "capability", "status", "code", "cost", "latency_ms", "params")
        if not as_json:  # an apply's parameters are a whole catalog
            records = (record | {"params": exact_json.preview(record["params"], 120)} for record in records)
        show(records, columns, as_json, empty="No record matches.")


def records_matching(service: AuditStub, query: AuditQuery) -> Iterator[JsonObject]:
    return (exact_json.loads(record) for page in service.Search(query) for record in page.records_json)
