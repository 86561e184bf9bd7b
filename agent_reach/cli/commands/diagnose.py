"""`reach doctor` and `reach explain`, which say why calls do not work."""

from pathlib import Path
from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control, has_access
from agent_reach.cli.commands.options import (
    CapabilityName,
    CatalogPath,
    Context,
    Params,
    RunBudget,
    RunId,
    Sidecar,
    UserRequest,
    Variables,
    as_in_dev,
    pairs,
)
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.common.failure import Code
from agent_reach.core.audit.display import plain
from agent_reach.v1.explain_pb2 import ExplainRequest, Explanation
from agent_reach.v1.explain_pb2_grpc import ExplainerStub
from agent_reach.validation.files import CatalogFiles


def doctor(
    catalog: CatalogPath = None,
    variables: Variables = None,
    sidecar: Sidecar = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Look for what would keep calls from working, and say how to fix it. Exits with 1 if a check fails."""
    # No other command should wait for the Redis client to load.
    from agent_reach.cli.doctor.checks import Finding, check_control_plane, check_files, check_sidecar

    findings: list[Finding] = []
    live = bool(control_plane) or has_access()
    path, variables = as_in_dev(catalog, variables)
    if catalog or path.exists():
        findings += check_files(path, variables, live)
    elif not (live or sidecar):
        findings.append(Finding("FAIL", "catalog", "There is no catalog.yaml here. `reach init` writes one."))
    if live:
        with control(control_plane, check_control_plane) as found:
            findings += found
    elif not sidecar:
        findings.append(Finding("warn", "running", "No `reach dev` runs in this folder, and REACH_TOKEN is not set."))
    if sidecar:
        findings.append(check_sidecar(sidecar))
    show((finding._asdict() for finding in findings), Finding._fields, as_json)
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings))


def explain(
    capability: CapabilityName,
    params: Params = "{}",
    agent: Annotated[str, typer.Option(help="Who calls.", show_default="the only agent")] = "",
    run_id: RunId = "",
    run_budget: RunBudget = "",
    user_request: UserRequest = "",
    context: Context = None,
    catalog: Annotated[Path | None, typer.Option(help="Decide by these files, and not by the control plane.")] = None,
    variables: Variables = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Say why a call would be allowed or denied, without making it. Exits with 1 unless it is allowed."""
    request = ExplainRequest(
        agent=agent,
        capability=capability,
        params_json=params,
        run_id=run_id,
        run_budget=run_budget,
        user_request=user_request,
        context=pairs(context),
    )
    if catalog is None and (control_plane or has_access()):
        with control(control_plane, ExplainerStub) as explainer:
            answer, source = explainer.Explain(request), "the control plane"
    else:
        from agent_reach.core.preflight.explain import Case

        path, variables = as_in_dev(catalog, variables)
        files, source = CatalogFiles(path, variables=variables), str(path)
        answer = Case(files.validated(), request).explain(None, files.origins())
    if as_json:
        show([record_of(answer)], (), as_json)
    else:
        typer.echo(plain(f"{_headline(answer)}, according to {source}."))
        show(map(record_of, answer.reasons), ("verdict", "check", "detail"), as_json)
    raise typer.Exit(bool(answer.code))


def _headline(answer: Explanation) -> str:
    call = f"{answer.agent}'s call of {answer.capability}"
    if answer.code == Code.APPROVAL_REQUIRED:
        return f"Needs approval: {call}"
    return f"Denied with {answer.code}: {call}" if answer.code else f"Allowed: {call}"
