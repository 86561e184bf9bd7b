"""`reach inject`."""

from typing import Annotated

import typer

from agent_reach.cli.commands.pairs import pairs
from agent_reach.cli.manifests import manifests
from agent_reach.cli.manifests.sidecar import Sidecar
from agent_reach.runtime.tls import PLAINTEXT_HELP

app = typer.Typer()


@app.command()
def inject(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="Manifests, in YAML or JSON. - is standard input.")],
    only: Annotated[list[str] | None, typer.Option(help="A workload's name. By default, all of them.")] = None,
    image: Annotated[str, typer.Option(help="The sidecar's image.")] = Sidecar.image,
    config_map: Annotated[str, typer.Option(help="Holds the control plane's address and CA.")] = Sidecar.config_map,
    audience: Annotated[str, typer.Option(help="Of the service-account token.")] = Sidecar.audience,
    plaintext: Annotated[bool, typer.Option("--plaintext", help=PLAINTEXT_HELP)] = False,
    mcp: Annotated[bool, typer.Option("--mcp", help="Serve MCP on 127.0.0.1:7450.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="Serve Prometheus on the pod's port 7464.")] = False,
    env: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, for the sidecar's environment.")] = None,
) -> None:
    """Print Kubernetes manifests with the sidecar added to their pods."""
    sidecar = Sidecar(image, config_map, audience, plaintext, mcp, metrics, pairs(env))
    typer.echo(manifests.inject(file.read(manifests.MAX_BYTES + 1), sidecar, only or ()).encode(), nl=False)
