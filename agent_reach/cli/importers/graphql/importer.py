"""From a GraphQL schema to a draft catalog, with one capability for each operation or root field."""

from collections.abc import Iterator, Sequence

from graphql import GraphQLSchema

from agent_reach.cli.importers.bundle import Note
from agent_reach.cli.importers.draft import Draft, entry_name, in_words, prose
from agent_reach.cli.importers.graphql.inputs import InputSchemas, needs_upload
from agent_reach.cli.importers.graphql.operations import Operation, read_operations, result_outline
from agent_reach.cli.importers.graphql.paging import paging_of
from agent_reach.cli.importers.graphql.root_fields import Route, for_route, root_routes, routes_beyond
from agent_reach.cli.importers.graphql.source import introspect, read_schema
from agent_reach.cli.importers.server import Access, Remarks, is_url, matching
from agent_reach.cli.importers.trust import fields_of_example, with_trust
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

    inputs = InputSchemas(schema)
    for capability, operation in _chosen(schema, name, only, operation_files):
        note = remarks.about(capability)
        if obstacle := _obstacle(operation):
            note(f"left out, because {obstacle}")
            continue
        entry = _capability(operation, name, inputs, note)
        draft.capabilities[capability] = with_trust(capability, entry, result_outline(operation), fields_of_example)
        if operation.comment:
            draft.comments["capabilities", capability] = operation.comment
    draft.notes += remarks.lines()
    if draft.comments:
        draft.notes.append(
            f"{len(draft.comments)} capabilities select only some fields, and a comment above each names the rest. "
            "For a field with pages or arguments, add --only ROOT.FIELD. To choose fields yourself, use --operations."
        )
    if not draft.capabilities:
        raise ValueError("\n".join(["No operation could be imported.", *draft.notes]))
    return draft


def _chosen(
    schema: GraphQLSchema, prefix: str, only: Sequence[str], files: Sequence[str]
) -> Iterator[tuple[str, Operation]]:
    """Everything is named before anything is filtered out, so that a name does not depend on the filters."""
    candidates: Sequence[Operation | Route] = read_operations(schema, files) if files else list(root_routes(schema))
    if not candidates:
        raise ValueError("There is no query or mutation to import.")
    plain, dotted = [each for each in only if "." not in each], [each for each in only if "." in each]
    chosen = matching("--only", plain if only else ["*"], [each.name for each in candidates])
    if dotted:
        further = (beyond for each in candidates if isinstance(each, Route) for beyond in routes_beyond(each))
        candidates = [*candidates, *further]
        chosen |= matching("--only", dotted, [each.name for each in candidates])
    taken = {prefix}
    for each in candidates:
        is_namesake = f"{prefix}.{each.name}" in taken
        taken.add(name := entry_name(prefix, f"{each.name}_{each.kind}" if is_namesake else each.name, taken))
        if each.name in chosen:
            yield name, for_route(schema, each) if isinstance(each, Route) else each


def _obstacle(operation: Operation) -> str:
    if operation.kind == "subscription":
        return "a GraphQL subscription cannot be called"
    if operation.name in ("_entities", "_service"):
        return "it serves only a federation's gateway"
    return "it needs an Upload, which cannot be sent" if any(map(needs_upload, operation.variables.values())) else ""


def _capability(operation: Operation, connector: str, inputs: InputSchemas, note: Note) -> JsonObject:
    is_mutation = operation.kind == "mutation"
    schema, variables = inputs.parameters(operation.variables, operation.defaults, note, is_mutation=is_mutation)
    capability = {
        "kind": "action" if is_mutation else "query",
        "connector": connector,
        "description": prose(operation.description, DESCRIPTION_LENGTH) or f"{in_words(operation.name)}.",
        "deprecated": operation.is_deprecated,
        "input": schema,
        "request": {"graphql": operation.text} | ({"variables": variables} if variables else {}),
        "response": {"extract": ".".join(("body.data", *operation.path))},
        "paging": not is_mutation and paging_of(operation),
    }
    for remark in operation.remarks:
        note(remark)
    return {key: value for key, value in capability.items() if value}
