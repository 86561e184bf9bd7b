"""`reach explain`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_reach.cli.commands.calls import Params, RunId
from agent_reach.cli.commands.catalog import Variables
from agent_reach.cli.commands.completion import CapabilityName
from agent_reach.cli.commands.control import ControlPlane, control, has_access
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.cli.commands.pairs import Context, pairs
from agent_reach.common.defaults import usual_catalog
from agent_reach.common.failure import Code
from agent_reach.core.audit.display import plain
from agent_reach.v1.explain_pb2 import ExplainRequest, Explanation
from agent_reach.v1.explain_pb2_grpc import ExplainerStub

app = typer.Typer()


@app.command()
def explain(
    capability: CapabilityName,
    params: Params = "{}",
    agent: Annotated[str, typer.Option(help="Who calls.", show_default="the only agent")] = "",
    run_id: RunId = "",
    context: Context = None,
    catalog: Annotated[
        Path | None, typer.Option(help="ResponseClassifier by these files, and not by the control plane.")
    ] = None,
    variables: Variables = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Say why a call would be allowed or denied, without making it. Exits with 1 unless it is allowed."""
    request = ExplainRequest(
        agent=agent, capability=capability, params_json=params, run_id=run_id, context=pairs(context)
    )
    if catalog is None and (control_plane or has_access()):
        with control(control_plane, ExplainerStub) as explainer:
            answer, source = explainer.Explain(request), "the control plane"
    else:
        from agent_reach.core.preflight.explain import Case
        from agent_reach.validation.files import CatalogFiles

        source = str(catalog or usual_catalog())
        answer = Case(CatalogFiles(Path(source), variables=variables).validated(), request).explain(None)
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
