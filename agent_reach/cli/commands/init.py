"""`reach init`."""

from typing import Annotated

import typer

from agent_reach.cli.commands.imports import BaseUrl, Name
from agent_reach.common.defaults import usual_catalog
from agent_reach.core.audit.display import plain

app = typer.Typer()


@app.command()
def init(
    document: Annotated[
        str | None, typer.Argument(help="An OpenAPI document's file or URL.", show_default="a small example")
    ] = None,
    name: Name = "api",
    base_url: BaseUrl = None,
) -> None:
    """Write a first catalog.yaml here: an example, or an API's operations with an agent that may only query."""
    from agent_reach.cli.importers.openapi.importer import import_openapi
    from agent_reach.cli.starter import projects

    if (existing := usual_catalog()).exists():
        advice = "To add an API to it, see `reach import openapi --help`."
        raise ValueError(f"{existing} exists already, so nothing was written. {advice}")
    if document is not None:
        project = projects.imported(import_openapi(document, name, base_url=base_url), name)
    elif base_url:
        raise ValueError("--base-url goes with an OpenAPI document: reach init DOCUMENT --base-url URL")
    else:
        project = projects.example()
    project.write()
    for line in (f"Wrote {' and '.join(project.files)}.", *project.notes):
        typer.echo(plain(line))
    typer.echo("\nStart it with `reach dev`. Then, in another terminal in this folder:\n")
    for command in (*project.commands, "reach doctor"):
        typer.echo(f"  {plain(command)}")
