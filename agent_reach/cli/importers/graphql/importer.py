"""From a GraphQL schema to a draft catalog, with one capability for each operation or root field."""

from collections.abc import Sequence

from agent_reach.cli.importers.bundle import Note
from agent_reach.cli.importers.draft import Draft, entry_name, in_words, prose
from agent_reach.cli.importers.graphql.inputs import InputSchemas, needs_upload
from agent_reach.cli.importers.graphql.operations import Operation, for_root_field, of_root_fields, read_operations
from agent_reach.cli.importers.graphql.paging import paging_of
from agent_reach.cli.importers.graphql.source import introspect, read_schema
from agent_reach.cli.importers.server import Access, Remarks, is_url, matching
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.registry import create_connector
from agent_reach.validation.entries import parse_connector

DESCRIPTION_LENGTH = 500

_HEADING = "Imported from a GraphQL schema. Check what each operation selects, and grant what each agent needs."


def import_graphql(
    source: str,
    name: str,
    base_url: str | None = None,
    access: Access | None = None,
    only: Sequence[str] = (),
    operation_files: Sequence[str] = (),
) -> Draft:
    """`source` is an endpoint's URL or a schema's file. Raises `ValueError`, with the fix."""
    access, draft, remarks = access or Access(), Draft(_HEADING), Remarks()
    schema = introspect(source, access) if is_url(source) else read_schema(source)
    if not (base_url or is_url(source)):
        raise ValueError("Say where the API is served: --base-url https://api.example.com/graphql")
    connector = {"http": {"base_url": base_url or source, **access.settings()}}
    create_connector(name, parse_connector(connector))
    access.add_connector(draft, name, connector)

    if operation_files:
        operations = read_operations(schema, operation_files)
    else:
        operations = [for_root_field(schema, *each) for each in of_root_fields(schema)]
    chosen = matching("--only", only or ["*"], [each.name for each in operations])
    inputs = {kind: InputSchemas(schema, clears=kind == "mutation") for kind in ("query", "mutation")}
    taken = {name}
    for operation in operations:
        is_namesake = f"{name}.{operation.name}" in taken
        taken.add(capability := entry_name(name, operation.name + is_namesake * f"_{operation.kind}", taken))
        if operation.name not in chosen:
            continue
        note = remarks.about(capability)
        if obstacle := _obstacle(operation):
            note(f"left out, because {obstacle}")
            continue
        draft.capabilities[capability] = _capability(operation, name, inputs[operation.kind], note)
        if operation.comment:
            draft.comments["capabilities", capability] = operation.comment
    draft.notes += remarks.lines()
    if draft.comments:
        draft.notes.append(
            f"{len(draft.comments)} capabilities select only some fields, and a comment above each names the rest. "
            "To choose the fields yourself, import with --operations."
        )
    if not draft.capabilities:
        raise ValueError("\n".join(["No operation could be imported.", *draft.notes]))
    return draft


def _obstacle(operation: Operation) -> str:
    if operation.kind == "subscription":
        return "a GraphQL subscription cannot be called"
    return "it needs an Upload, which cannot be sent" if any(map(needs_upload, operation.variables.values())) else ""


def _capability(operation: Operation, connector: str, inputs: InputSchemas, note: Note) -> JsonObject:
    schema, variables = inputs.parameters(operation.variables, operation.defaults, note)
    capability = {
        "kind": "query" if operation.kind == "query" else "action",
        "connector": connector,
        "description": prose(operation.description, DESCRIPTION_LENGTH) or f"{in_words(operation.name)}.",
        "deprecated": operation.is_deprecated,
        "input": schema,
        "request": {"graphql": operation.text} | ({"variables": variables} if variables else {}),
        "response": {"extract": ".".join(("body.data", *operation.path))},
        "paging": operation.kind == "query" and paging_of(operation),
    }
    for remark in operation.remarks:
        note(remark)
    return {key: value for key, value in capability.items() if value}
