"""`reach workflows`."""

import typer

from agent_reach.cli.commands.actions import Id, Note
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.v1 import workflows_pb2 as pb
from agent_reach.v1.workflows_pb2_grpc import WorkflowsStub

app = typer.Typer()


@app.callback(invoke_without_command=True)
def list_workflows(command: typer.Context, control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List the workflows and rollbacks that are running or flagged, and retry or close them."""
    command.obj = control_plane
    if command.invoked_subcommand:
        return
    with control(control_plane, WorkflowsStub) as service:
        listed = service.List(pb.ListWorkflowsRequest()).workflows
    columns = ("id", "state", "time", "agent", "capability", "not_undone", "unknown")
    show(map(_record, listed), columns, as_json, empty="No workflow is running or flagged.")


@app.command()
def retry(command: typer.Context, workflow_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Make the undos that failed again."""
    with control(control_plane or command.obj, WorkflowsStub) as service:
        service.Retry(pb.WorkflowDecision(id=workflow_id, note=note))
    typer.echo("A sidecar of its agent will take it up.")


@app.command()
def close(command: typer.Context, workflow_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Say that a person has dealt with it. Nothing more is run or undone."""
    with control(control_plane or command.obj, WorkflowsStub) as service:
        service.Close(pb.WorkflowDecision(id=workflow_id, note=note))
    typer.echo("Closed.")


def _record(workflow: pb.OpenWorkflow) -> JsonObject:
    fields = ("id", "state", "time", "agent", "capability", "run_id", "trace_id")
    report: JsonObject = exact_json.loads(workflow.report_json or '{"undone": [], "not_undone": [], "unknown": []}')
    return {field: getattr(workflow, field) for field in fields} | report
