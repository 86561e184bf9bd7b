"""`reach doctor`."""

from collections.abc import Iterator
from pathlib import Path

import typer

from agent_reach.cli.commands.calls import Sidecar
from agent_reach.cli.commands.catalog import CatalogPath, Variables
from agent_reach.cli.commands.control import ControlPlane, control, has_access
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.cli.doctor.findings import Finding
from agent_reach.cli.doctor.running import check_control_plane, check_sidecar
from agent_reach.common.defaults import usual_catalog

app = typer.Typer()


@app.command()
def doctor(
    catalog: CatalogPath = None,
    variables: Variables = None,
    sidecar: Sidecar = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Look for what would keep calls from working, and say how to fix it. Exits with 1 if a check fails."""
    findings: list[Finding] = []
    live = bool(control_plane) or has_access()
    if catalog or usual_catalog().exists():
        findings += _check_files(catalog or usual_catalog(), variables, live)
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


def _check_files(path: Path, variables: Path | None, live: bool) -> Iterator[Finding]:
    from agent_reach.cli.doctor import local
    from agent_reach.common.problems import CatalogError
    from agent_reach.validation.files import CatalogFiles

    try:
        catalog = CatalogFiles(path, variables=variables).validated()
    except CatalogError as error:
        yield from (Finding("FAIL", "catalog", str(problem)) for problem in error.problems)
        return
    yield Finding("ok", "catalog", f"{path} is valid.")
    yield from local.check_agents(catalog)
    yield from local.check_connectors(catalog)
    if not live:  # a control plane has its own environment, and answers for it
        yield from local.check_secrets(catalog)
        yield local.check_store()
