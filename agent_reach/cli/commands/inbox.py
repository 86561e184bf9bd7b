"""Commands for what waits for a person: notices, approvals, unknown outcomes and flagged workflows."""

from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.actions.attempts import SETTLED
from agent_reach.core.audit.display import plain
from agent_reach.core.policy.pauses import refused_until_resumed
from agent_reach.v1 import actions_pb2, approvals_pb2, inbox_pb2, workflows_pb2
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.inbox_pb2_grpc import InboxStub
from agent_reach.v1.workflows_pb2_grpc import WorkflowsStub

actions, approvals = typer.Typer(), typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID")]
Note = Annotated[str, typer.Option(help="Why. It goes into the audit record.")]

_CALL_FIELDS = ("time", "agent", "run_id", "capability", "params", "context", "trace_id")

workflows = typer.Typer()


def inbox(
    kind: Annotated[str, typer.Option(help="Only notices of this kind.")] = "",
    dismiss: Annotated[str, typer.Option(metavar="ID", help="Close this notice first.")] = "",
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person."""
    with control(control_plane, InboxStub) as service:
        if dismiss:
            service.Dismiss(inbox_pb2.Notice(id=dismiss))
        notices = service.List(inbox_pb2.ListNoticesRequest(kind=kind)).notices
    columns = ("id", "time", "kind", "agent", "subject", "message")
    show(map(record_of, notices), columns, as_json, empty="The inbox is empty.")


@actions.callback(invoke_without_command=True)
def list_actions(command: typer.Context, control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List the actions that are running or whose outcome is unknown, and settle them."""
    command.obj = control_plane
    if command.invoked_subcommand:
        return
    with control(control_plane, ActionsStub) as service:
        reply = service.List(actions_pb2.ListActionsRequest())
    records = ({"id": held.id, "state": held.state, **_call(held.call_json)} for held in reply.actions)
    columns = ("id", "state", "time", "agent", "capability", "context", "params")
    show(records, columns, as_json, empty="No action is running or unknown.")
    if reply.writes_lost:
        typer.echo("Redis lost writes, so actions are refused and this list may be short. See `reach inbox`.", err=True)


@actions.command()
def settle(
    command: typer.Context,
    action_id: Id,
    applied: Annotated[bool, typer.Option("--applied", help="It took effect, so a retry is not sent.")] = False,
    not_applied: Annotated[bool, typer.Option("--not-applied", help="It took none, and may run again.")] = False,
    note: Note = "",
    control_plane: ControlPlane = None,
) -> None:
    """Say what became of an action whose outcome is unknown."""
    if applied == not_applied:
        raise ValueError("Give exactly one of --applied and --not-applied.")
    with control(control_plane or command.obj, ActionsStub) as service:
        service.Conclude(actions_pb2.Conclusion(id=action_id, applied=applied, note=note))
    typer.echo(SETTLED[applied])


@actions.command()
def acknowledge_loss(command: typer.Context, control_plane: ControlPlane = None) -> None:
    """Let actions run again after Redis lost writes, although one whose claim was lost could now be repeated."""
    with control(control_plane or command.obj, ActionsStub) as service:
        reply = service.AcknowledgeLoss(actions_pb2.AcknowledgeLossRequest())
    typer.echo("Actions run again." if reply.was_lost else "No loss was waiting to be acknowledged.")


@approvals.callback(invoke_without_command=True)
def list_approvals(command: typer.Context, control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List the calls that wait for a person's approval, and decide on them."""
    command.obj = control_plane
    if command.invoked_subcommand:
        return
    with control(control_plane, ApprovalsStub) as service:
        pending = service.List(approvals_pb2.ListApprovalsRequest()).approvals
        whole = [service.Get(approvals_pb2.ApprovalId(id=one.id)) if one.is_abridged else one for one in pending]
    columns = ("id", "expires", "agent", "capability", "context", "reason", "warning", "params")
    show(map(_approval_record, whole), columns, as_json, empty="Nothing waits for approval.")


def _approval_record(approval: approvals_pb2.Approval) -> JsonObject:
    warning = f"{approval.repeats} {approval.paused}".strip()
    fields = {"id": approval.id, "reason": approval.reason, "expires": approval.expires, "warning": warning}
    return fields | _call(approval.call_json)


@approvals.command()
def approve(command: typer.Context, approval_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Allow exactly this call, once. The agent sees the note."""
    _decide(control_plane or command.obj, approvals_pb2.Decision(id=approval_id, approve=True, note=note))


@approvals.command()
def deny(command: typer.Context, approval_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Refuse this call. The agent sees the note."""
    _decide(control_plane or command.obj, approvals_pb2.Decision(id=approval_id, approve=False, note=note))


def _decide(control_plane: str | None, decision: approvals_pb2.Decision) -> None:
    with control(control_plane, ApprovalsStub) as service:
        approval = service.Decide(decision)
    typer.echo(f"{'Approved for one call' if decision.approve else 'Denied'}, until {approval.expires}.")
    _warn_of_pause(approval.paused)


def _warn_of_pause(paused: str) -> None:
    if paused:
        typer.echo(plain(refused_until_resumed(paused)), err=True)


def _call(call_json: str) -> JsonObject:
    call = exact_json.loads(call_json)
    return {field: call[field] for field in _CALL_FIELDS}


@workflows.callback(invoke_without_command=True)
def list_workflows(command: typer.Context, control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List the workflows and rollbacks that are running or flagged, and retry or close them."""
    command.obj = control_plane
    if command.invoked_subcommand:
        return
    with control(control_plane, WorkflowsStub) as service:
        listed = service.List(workflows_pb2.ListWorkflowsRequest()).workflows
    columns = ("id", "state", "time", "agent", "capability", "context", "params", "not_undone", "unknown")
    show(map(_workflow_record, listed), columns, as_json, empty="No workflow is running or flagged.")


@workflows.command()
def retry(command: typer.Context, workflow_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Make the undos that are still needed."""
    with control(control_plane or command.obj, WorkflowsStub) as service:
        workflow = service.Retry(workflows_pb2.WorkflowDecision(id=workflow_id, note=note))
    typer.echo("A sidecar of its agent will take it up.")
    _warn_of_pause(workflow.paused)


@workflows.command()
def close(command: typer.Context, workflow_id: Id, note: Note = "", control_plane: ControlPlane = None) -> None:
    """Say that a person has dealt with it. Nothing more is run or undone."""
    with control(control_plane or command.obj, WorkflowsStub) as service:
        service.Close(workflows_pb2.WorkflowDecision(id=workflow_id, note=note))
    typer.echo("Closed.")


def _workflow_record(workflow: workflows_pb2.OpenWorkflow) -> JsonObject:
    fields = ("id", "state", "time", "agent", "capability", "run_id", "trace_id", "params", "context", "history")
    report: JsonObject = exact_json.loads(workflow.report_json or '{"undone": [], "not_undone": [], "unknown": []}')
    record = record_of(workflow)
    return {field: record[field] for field in fields} | report
