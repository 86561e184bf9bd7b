"""`reach check`."""

from dataclasses import asdict
from typing import Annotated

import typer

from agent_reach.cli.commands.catalog import CatalogPath, Variables
from agent_reach.cli.commands.completion import CapabilityName
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.common.defaults import usual_catalog
from agent_reach.core.audit.display import plain
from agent_reach.validation.files import CatalogFiles

app = typer.Typer()


@app.command()
def check(
    capability: CapabilityName,
    catalog: CatalogPath = None,
    variables: Variables = None,
    live: Annotated[bool, typer.Option("--live", help="Call the real upstream. An action takes effect.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test a capability from its example calls, against a stand-in upstream. Exits with 1 if a check fails."""
    from agent_reach.cli.check.run import run_check  # no other command should wait for the Redis client to load

    failed = False
    for finding in run_check(CatalogFiles(catalog or usual_catalog(), variables=variables), capability, live):
        failed |= not finding.passed
        if as_json:
            show([asdict(finding)], (), as_json)
        else:
            typer.echo(plain(f"{'ok  ' if finding.passed else 'FAIL'}  {finding.check}: {finding.detail}"))
    raise typer.Exit(failed)
