"""`reach trace`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from agent_reach.catalog.scalars import money
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, duration, show
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject, as_text, preview
from agent_reach.core.audit.display import branches, plain, script_in
from agent_reach.core.audit.outcomes import summary
from agent_reach.core.audit.record import SEQUEL
from agent_reach.v1.audit_pb2 import TraceRequest
from agent_reach.v1.audit_pb2_grpc import AuditStub

_PIECES = {"through": "│  ", "none": "   ", "fork": "├─ ", "last": "└─ "}


def trace(
    run_or_trace_id: str,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Tell each call's whole story.")] = False,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Draw a run as a tree, across workflows and agents."""
    with control(control_plane, AuditStub) as service:
        tree = service.Trace(TraceRequest(id=run_or_trace_id))
    records = [
        {"depth": node.depth, "offset_us": node.offset_us, **exact_json.loads(node.record_json)} for node in tree.nodes
    ]
    if as_json:
        show(records, (), as_json)
    else:
        calls = sum(record["kind"] != SEQUEL for record in records)
        totals = f"{calls} call{'s' * (calls != 1)}, {duration(tree.duration_us)}, cost {money(tree.cost_micros)}"
        typer.echo(plain(f"{run_or_trace_id}: {totals}, from {records[0]['time']}"))
        for record, (branch, stem) in zip(records, _margins([node.depth for node in tree.nodes]), strict=True):
            typer.echo(plain(branch + _headline(record)))
            for line in (*script_in(record), *(_story(record) if verbose else _gist(record))):
                typer.echo(plain(stem + line))
    if tree.truncated:
        typer.echo("There are more calls than are shown. `reach audit --run-id` has them all.", err=True)


def _margins(depths: Sequence[int]) -> Iterator[tuple[str, str]]:
    """For each node, what goes before its first line and before its others."""
    for (*above, own), next_depth in zip(branches(depths), [*depths[1:], 0], strict=True):
        indent = "".join(_PIECES[piece] for piece in above)
        beside = _PIECES["through" if own == "fork" else "none"]
        yield indent + _PIECES[own], indent + beside + ("│ " if next_depth > len(above) else "  ")


def _headline(record: JsonObject) -> str:
    details, outcome = record["details"], summary(record)
    if record["kind"] == SEQUEL:
        return outcome
    role = next((f"{key} {details[key]}: " for key in ("step", "undo", "line") if key in details), "")
    params = "" if script_in(record) else f" {preview(record['params'])}"
    parts = [f"{role}{record['capability']}{params}", outcome, f"[{record['agent']}]"]
    parts += [f"{duration(float(record['latency_ms']) * 1000)} at +{duration(record['offset_us'])}"]
    parts += [f"cost {record['cost']}"] if record["cost"] else []
    parts += [f"{len(record['attempts'])} attempts"] if len(record["attempts"]) > 1 else []
    parts += [f"{key} {as_text(details[key])}" for key in ("cache", "fallback", "replayed") if key in details]
    return "  ".join(parts)


def _gist(record: JsonObject) -> Iterator[str]:
    details = record["details"]
    if "resolve" in details:
        yield f"asked for: {details['resolve']['intent']}"
    if not record["later"] and (said := details.get("message") or details.get("note")):  # or it is out of date
        yield said


def _story(record: JsonObject) -> Iterator[str]:
    policy = record["policy"]
    grants = f" by {', '.join(policy['grants'])}" if policy["grants"] else ""
    yield f"record {record['id']}: {policy['verdict']}{grants}, in catalog version {policy['catalog_version']}"
    if record["given"] != record["params"]:
        yield f"given: {as_text(record['given'])}"
    yield from (f"{name}: {as_text(record[name])}" for name in ("params", "context") if record[name])
    for attempt in record["attempts"]:
        yield f"attempt at +{attempt['start_ms']:.1f} ms, for {attempt['latency_ms']:.1f} ms: {attempt['result']}"
    yield from (f"{name}: {as_text(value)}" for name, value in record["details"].items())
    if record["shown"]:
        yield f"result ({record['shown_bytes']:,} bytes): {record['shown']}"
