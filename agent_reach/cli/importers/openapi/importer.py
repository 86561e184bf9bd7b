"""From an OpenAPI document to a draft catalog, with one capability for each operation."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.cli.importers.draft import Draft, entry_name, prose, sentences, unique
from agent_reach.cli.importers.openapi.bodies import add_body
from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.operations import Operation, Servers, operations_of
from agent_reach.cli.importers.openapi.paging import example_reply, paging_of
from agent_reach.cli.importers.openapi.parameters import add_parameters
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.security import Access, Security
from agent_reach.cli.importers.openapi.source import Source, items, members, text
from agent_reach.cli.importers.trust import fields_of_example, with_trust
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.validation import Parameters
from agent_reach.common.problems import suggest
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.validation.entries import parse_connector

DESCRIPTION_LENGTH = 500


@dataclass(frozen=True)
class Filters:
    """An operation must match one value of each filter that is given."""

    tags: Sequence[str] = ()
    paths: Sequence[str] = ()  # a path with all that is under it, or a pattern with `*`
    methods: Sequence[str] = ()

    def admit(self, operation: Operation) -> bool:
        paths = [f"/{path.strip('/')}".rstrip("/") if not path.startswith("*") else path for path in self.paths]
        return (
            (not self.tags or bool(_folded(self.tags) & _folded(operation.tags)))
            and (not self.methods or operation.method.casefold() in _folded(self.methods))
            and (not paths or any(fnmatchcase(f"{operation.path}/", f"{path}/*") for path in paths))
        )


def _folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}


def import_openapi(
    location: str,
    name: str,
    *,
    base_url: str | None = None,
    security: str | None = None,
    filters: Filters | None = None,
) -> Draft:
    """Raises `ValueError`, with the fix, if nothing can be imported."""
    source = Source(location)
    info = members(source.root.get("info"))
    title = prose(info.get("title"), 120)
    draft = Draft(f"Imported from {title or 'an OpenAPI document'} {text(info.get('version'))}".strip() + ". " + _NEXT)
    if not (every := dict(_named(name, operations_of(source, draft)))):
        raise ValueError("\n".join(["The document has no operation under 'paths' that can be read.", *draft.notes]))
    operations = _selected(every, filters or Filters())
    if source.root.get("webhooks"):
        draft.notes.append("The document's webhooks are not imported.")

    schemas, servers = Schemas(source), Servers(source, base_url, draft.notes)
    credentials = Security(source, schemas, draft, name, list(every.values()), security)
    connectors = _Connectors(draft, name, title)
    remarks: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the capabilities that each remark is about
    for capability_name, operation in operations.items():

        def note(remark: str, subject: str = capability_name) -> None:
            remarks[remark][subject] = None

        base_url = servers.base_url(operation)
        try:
            access = credentials.access_for(operation, note)
            connector = connectors.name_for(base_url, access.credential)
            capability = _capability(operation, connector, Inputs(schemas, note), access, note)
            Parameters(capability.get("input", {}))
            reply = example_reply(operation, schemas).body
            capability = with_trust(capability_name, capability, reply, fields_of_example)
            prepare_request(connectors.built[connector], parse(Capability, capability))
        except (ValueError, RecursionError) as error:
            draft.leave_out(str(operation), error)
        else:
            draft.capabilities[capability_name] = capability
    draft.notes += [f"{', '.join(subjects)}: {remark}." for remark, subjects in remarks.items()]
    if not draft.capabilities:
        raise ValueError("\n".join(["No operation could be imported.", *draft.notes]))
    return draft


_NEXT = "Fill in the credentials, check which capabilities are actions, and grant what each agent needs."


def _named(prefix: str, operations: Iterator[Operation]) -> Iterator[tuple[str, Operation]]:
    """Every operation is named before any is filtered out, so that a name does not depend on the filters."""
    taken = {prefix}
    for operation in operations:
        wanted = text(operation.fields.get("operationId"))
        if not _can_name(wanted):
            wanted = f"{operation.method.lower()} {operation.path.replace('.', '_')}"
        taken.add(name := entry_name(prefix, wanted, taken))
        yield name, operation


def _can_name(operation_id: str) -> bool:
    return operation_id.isascii() and bool(re.search("[A-Za-z0-9]", operation_id))


def _selected(operations: dict[str, Operation], filters: Filters) -> dict[str, Operation]:
    tags = sorted({tag for operation in operations.values() for tag in operation.tags})
    for tag in filters.tags:
        if tag.casefold() not in _folded(tags):
            raise ValueError(f"No operation has the tag {tag!r}. {suggest(tag, tags)}")
    if selected := {name: operation for name, operation in operations.items() if filters.admit(operation)}:
        return selected
    example = next(iter(operations.values()))
    raise ValueError(f"None of the {len(operations)} operations matches the filters. One of them is {example}.")


class _Connectors:
    """One connector for each server and credential that operations need."""

    def __init__(self, draft: Draft, name: str, title: str) -> None:
        self._draft, self._name, self._title = draft, name, title
        self._names: dict[tuple[str, str | None], str] = {}
        self.built: JsonObject = {}

    def name_for(self, base_url: str, credential: str | None) -> str:
        if (base_url, credential) not in self._names:
            name = self._names[base_url, credential] = unique(self._name, self.built)
            entry = {"description": self._title, "http": {"base_url": base_url}, "credential": credential}
            self._draft.connectors[name] = {key: value for key, value in entry.items() if value}
            self.built[name] = create_connector(name, parse_connector(entry))
        return self._names[base_url, credential]


def _capability(operation: Operation, connector: str, inputs: Inputs, access: Access, note: Note) -> JsonObject:
    inputs.request |= {"method": operation.method, "path": ""}
    body = operation.body()
    add_parameters(inputs, operation, access.filled, bool(body))
    add_body(inputs, body, access.body_fields)
    if access.secret_in:
        inputs.request["secret_in"] = access.secret_in
    if operation.has_two_bodies():
        note("it has both a form and a body parameter, so the body parameter is left out")
    offered = operation.reply_types()
    json_types = sorted((kind for kind in offered if "json" in kind and "*" not in kind), key=len)
    if json_types and set(offered) != {"application/json"}:
        inputs.request.setdefault("headers", {}).setdefault("Accept", json_types[0])
    elif any("html" in kind for kind in offered):
        inputs.request.setdefault("headers", {}).setdefault("Accept", ", ".join(dict.fromkeys(offered)))
    if styles := inputs.request.pop("styles", None):
        inputs.request["styles"] = styles  # last, after the values that they are about
    if (operation_id := text(operation.fields.get("operationId"))) and not _can_name(operation_id):
        note("its operationId cannot be a capability's name, so it is named by its method and path")
    if operation.fields.get("callbacks"):
        note("its callbacks are not imported")
    capability = {
        "kind": "query" if operation.method in ("GET", "HEAD") else "action",
        "connector": connector,
        "description": _description(operation),
        "tags": operation.tags,
        "deprecated": operation.fields.get("deprecated") is True,
        "input": inputs.schema() if inputs.properties else None,
        "request": inputs.request,
        "response": _response(operation, inputs.schemas),
    }
    capability["paging"] = paging_of(operation, capability, inputs.schemas)
    return {key: value for key, value in capability.items() if value}


def _response(operation: Operation, schemas: Schemas) -> JsonObject | None:
    """Some APIs answer 200 to everything, and describe success as the reply in which a flag such as `ok` is true."""
    schema = schemas.merged(operation.success().get("schema"), lambda _: None)
    for name in ("ok", "success"):
        flag = schemas.merged(members(schema.get("properties")).get(name), lambda _: None)
        if name in items(schema.get("required")) and (flag.get("enum") == [True] or flag.get("const") is True):
            return {"success_when": {f"body.{name}": True}}
    return None


def _description(operation: Operation) -> str:
    summary = prose(operation.fields.get("summary") or operation.path_item.get("summary"), 200)
    detail = prose(operation.fields.get("description"), DESCRIPTION_LENGTH - len(summary))
    return (
        (detail if detail.startswith(summary.rstrip(".")) else sentences(summary, detail)) or summary or str(operation)
    )
