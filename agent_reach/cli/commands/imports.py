"""`reach import` and `reach init`, which make a catalog from another description of a system."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agent_reach.cli.commands.options import pairs
from agent_reach.common.defaults import usual_catalog
from agent_reach.core.audit.display import plain

if TYPE_CHECKING:
    from agent_reach.cli.importers.draft import Draft

importers = typer.Typer(help="Print a catalog made from another description of a system.", no_args_is_help=True)


def _checked_name(name: str) -> str:
    from agent_reach.validation.entries import NAME

    if not NAME.fullmatch(name) or len(name) > 64 or name.partition(".")[0] == "reach":
        raise typer.BadParameter("Use up to 64 letters, digits, '_', '-' and inner dots, other than 'reach'.")
    return name


Name = Annotated[
    str, typer.Option(help="Names the connector, and starts each capability's name.", callback=_checked_name)
]
BaseUrl = Annotated[str | None, typer.Option(help="Where the API is served. Default: the document's server.")]
TokenEnv = Annotated[str | None, typer.Option(help="The variable that holds the server's token.")]
TokenHeader = Annotated[str | None, typer.Option(help="The header that takes the bare token. Default: a bearer token.")]
Headers = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Sent with every request. Repeatable.")]
CaFile = Annotated[str | None, typer.Option(help="For a server whose certificate has a private authority.")]
CertificateFile = Annotated[str | None, typer.Option(help="A client certificate.")]
KeyFile = Annotated[str | None, typer.Option(help="The client certificate's key.")]
Queries = Annotated[list[str] | None, typer.Option(help="A gRPC method that only reads; * is a wildcard. Repeatable.")]
Only = Annotated[list[str] | None, typer.Option(help="Only what has this name; * is a wildcard. Repeatable.")]


def _print_draft(make: Callable[[], "Draft"]) -> None:
    """Prints the catalog on stdout and all else on stderr, so that the output can be saved as it is."""
    from agent_reach.cli.importers.printing import catalog_text
    from agent_reach.runtime import proxies

    try:
        bypassed = os.getenv("REACH_NO_PROXY") or proxies.NO_PROXY
        proxies.configure(proxies.Proxies(os.getenv("REACH_PROXY", ""), bypassed))
        draft = make()
    except ValueError as error:
        typer.echo(error, err=True)
        raise typer.Exit(1) from None
    sys.stdout.buffer.write(catalog_text(draft).encode())
    sys.stdout.flush()
    for note in draft.notes:
        typer.echo(note, err=True)
    typer.echo(f"Capabilities imported: {len(draft.capabilities)}. No agent is granted any of them yet.", err=True)


@importers.command()
def openapi(
    document: Annotated[str, typer.Argument(help="A file or URL: JSON or YAML, gzipped or not.")],
    name: Name,
    base_url: BaseUrl = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only operations with this tag. Repeatable.")] = None,
    path: Annotated[list[str] | None, typer.Option(help="Only this path and those under it; * is a wildcard.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Only this HTTP method. Repeatable.")] = None,
    security: Annotated[str | None, typer.Option(help="The security scheme that every operation uses.")] = None,
) -> None:
    """Import a Swagger 2.0 or OpenAPI 3 document, with one capability for each operation."""
    from agent_reach.cli.importers.openapi.importer import Filters, import_openapi

    filters = Filters(tag or (), path or (), method or ())
    _print_draft(lambda: import_openapi(document, name, base_url=base_url, security=security, filters=filters))


@importers.command()
def graphql(
    source: Annotated[str, typer.Argument(help="The endpoint's URL, or a schema's file: SDL or introspection JSON.")],
    name: Name,
    base_url: Annotated[str | None, typer.Option(help="The endpoint's URL, for a schema's file.")] = None,
    operations: Annotated[list[str] | None, typer.Option(help="A file of operations or fragments. Repeatable.")] = None,
    only: Only = None,
    token_env: TokenEnv = None,
    token_header: TokenHeader = None,
    header: Headers = None,
    ca_file: CaFile = None,
    certificate_file: CertificateFile = None,
    key_file: KeyFile = None,
) -> None:
    """Import a GraphQL API, with one capability for each of your operations, or else for each root field."""
    from agent_reach.cli.importers.graphql.importer import import_graphql
    from agent_reach.cli.importers.server import Access

    access = Access(token_env, token_header, pairs(header), ca_file, certificate_file, key_file)
    _print_draft(lambda: import_graphql(source, name, base_url, access, only or (), operations or ()))


@importers.command()
def grpc(
    source: Annotated[str, typer.Argument(help="The URL of a server with reflection, or a descriptor set's file.")],
    name: Name,
    base_url: Annotated[str | None, typer.Option(help="The server's URL, for a descriptor set.")] = None,
    query: Queries = None,
    only: Only = None,
    token_env: TokenEnv = None,
    token_header: TokenHeader = None,
    header: Headers = None,
    ca_file: CaFile = None,
    certificate_file: CertificateFile = None,
    key_file: KeyFile = None,
) -> None:
    """Import a gRPC server's services, with one capability for each unary method."""
    from agent_reach.cli.importers.grpc.importer import import_grpc
    from agent_reach.cli.importers.server import Access

    access = Access(token_env, token_header, pairs(header), ca_file, certificate_file, key_file)
    _print_draft(lambda: import_grpc(source, name, base_url, access, only or (), query or ()))


@importers.command()
def mcp(
    server: Annotated[list[str], typer.Argument(help="The server's URL or, after --, its command.")],
    name: Name,
    token_env: Annotated[str | None, typer.Option(help="The variable that holds the server's token.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a command. Repeatable.")] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a URL. Repeatable.")] = None,
    ca_file: Annotated[str | None, typer.Option(help="For a URL whose certificate has a private authority.")] = None,
    trust_hints: Annotated[bool, typer.Option(help="Make a query of each tool that says it only reads.")] = False,
    account: Annotated[
        Literal["shared", "verified_user", "unverified_user"],
        typer.Option(help="For a server that needs OAuth, whose account a call uses."),
    ] = "shared",
    scope: Annotated[str, typer.Option(help="Its OAuth scopes. Default: those that the server suggests.")] = "",
) -> None:
    """Import an MCP server's tools, with one pinned capability for each."""
    from agent_reach.cli.importers.mcp import import_mcp, server_settings

    settings = server_settings(server, env=pairs(env), headers=pairs(header), ca_file=ca_file)
    _print_draft(
        lambda: import_mcp(name, settings, token_env=token_env, trust_hints=trust_hints, account=account, scope=scope)
    )


@importers.command()
def a2a(
    url: Annotated[str, typer.Argument(help="The agent's URL, or its card's.")],
    name: Name,
    token_env: Annotated[str | None, typer.Option(help="The variable that holds the agent's token.")] = None,
    ca_file: Annotated[str | None, typer.Option(help="For an agent whose certificate has a private authority.")] = None,
) -> None:
    """Import a remote A2A agent, with one capability for each of its skills."""
    from agent_reach.cli.importers.a2a import import_a2a

    _print_draft(lambda: import_a2a(url, name, token_env=token_env, ca_file=ca_file))


@importers.command()
def again(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Imported files.", show_default="all in this folder"),
    ] = None,
    discard_edits: Annotated[bool, typer.Option("--discard-edits", help="Replace a file that was edited.")] = False,
) -> None:
    """Replace each imported file, by running the `reach import` command in its first line."""
    from agent_reach.cli.starter.imports import has_command, import_again

    if not (files := files or [path for path in sorted(Path().glob("*.yaml")) if path.is_file() and has_command(path)]):
        raise ValueError("No file in this folder starts with `# reach import`, as one from `reach init DOCUMENT` does.")
    for path in files:
        for line in import_again(path, discard_edits=discard_edits).splitlines():
            typer.echo(plain(line))


def init(
    document: Annotated[
        str | None, typer.Argument(help="A file or URL that `reach import` takes.", show_default="a small example")
    ] = None,
    name: Name = "api",
    base_url: BaseUrl = None,
    kind: Annotated[
        Literal["openapi", "graphql", "grpc"] | None,
        typer.Option("--format", help="What the document is.", show_default="told by its name"),
    ] = None,
    token_env: TokenEnv = None,
    token_header: TokenHeader = None,
    ca_file: CaFile = None,
    query: Queries = None,
) -> None:
    """Write a first catalog.yaml here: an example, or an API's operations with an agent that may only query."""
    from agent_reach.cli.importers.server import Access
    from agent_reach.cli.starter import projects
    from agent_reach.cli.starter.sources import format_of, import_source

    if (existing := usual_catalog()).exists():
        advice = "`reach import again` renews its import. To add an API, see `reach import openapi --help`."
        raise ValueError(f"{existing} exists already, so nothing was written. {advice}")
    if document is not None:
        access = Access(token_env, token_header, ca_file=ca_file)
        draft, arguments = import_source(kind or format_of(document), document, name, base_url, access, query or ())
        project = projects.imported(draft, name, arguments)
    elif base_url:
        raise ValueError("--base-url goes with a document: reach init DOCUMENT --base-url URL")
    else:
        project = projects.example()
    project.write()
    for line in (f"Wrote {' and '.join(project.files)}.", *project.notes):
        typer.echo(plain(line))
    typer.echo("\nStart it with `reach dev`. Then, in another terminal in this folder:\n")
    for command in (*project.commands, "reach doctor"):
        typer.echo(f"  {plain(command)}")
