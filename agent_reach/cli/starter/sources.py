"""Which importer `reach init` runs, and the `reach import` command that does the same."""

import re
from collections.abc import Sequence
from pathlib import Path

from agent_reach.cli.importers.draft import Draft
from agent_reach.cli.importers.server import Access


def format_of(source: str) -> str:
    path = source.partition("?")[0].rstrip("/").lower()
    if re.search(r"[./](graphqls?|gql)$|://.*/graphql\.json$", path) or _is_introspection(Path(source)):
        return "graphql"
    return "grpc" if path.endswith((".binpb", ".pb", ".desc", ".protoset", ".proto")) else "openapi"


def _is_introspection(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b'"__schema"' in file.read(200)
    except OSError:
        return False


def import_source(
    kind: str, source: str, name: str, base_url: str | None, access: Access, queries: Sequence[str]
) -> tuple[Draft, list[str]]:
    """The draft, and the arguments with which `reach import` makes it."""
    if queries and kind != "grpc":
        raise ValueError("--query goes with gRPC. For a server with reflection, add --format grpc.")
    if kind == "graphql":
        from agent_reach.cli.importers.graphql.importer import import_graphql

        draft = import_graphql(source, name, base_url, access)
    elif kind == "grpc":
        from agent_reach.cli.importers.grpc.importer import import_grpc

        draft = import_grpc(source, name, base_url, access, queries=queries)
    elif access != Access():
        raise ValueError("--token-env and --ca-file go with GraphQL and gRPC. Say which this is with --format.")
    else:
        from agent_reach.cli.importers.openapi.importer import import_openapi

        draft = import_openapi(source, name, base_url=base_url)
    options = [("--name", name), ("--base-url", base_url), ("--token-env", access.token_env)]
    options += [("--token-header", access.token_header), ("--ca-file", access.ca_file)]
    options += [("--query", each) for each in queries]
    return draft, [kind, source, *(word for option, value in options if value for word in (option, value))]
