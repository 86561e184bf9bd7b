"""From a gRPC service's descriptors to a draft catalog, with one capability for each unary method."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.api import annotations_pb2
from google.protobuf.descriptor import Descriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodDescriptorProto, MethodOptions

from agent_reach.cli.importers.bundle import Note, bundled
from agent_reach.cli.importers.draft import Draft, entry_name, in_words, prose
from agent_reach.cli.importers.grpc.schemas import MessageSchemas, comments_in
from agent_reach.cli.importers.grpc.source import Files, full_name, messages_in, needed, read_descriptor_set, reflect
from agent_reach.cli.importers.server import Access, Remarks, is_url, matching
from agent_reach.cli.importers.trust import with_trust
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.names import with_legal_names
from agent_reach.connectors.grpc.descriptors import Descriptors, packed, streams
from agent_reach.connectors.grpc.messages import is_list, is_well_known
from agent_reach.validation.entries import parse_connector

DESCRIPTION_LENGTH = 500

_HEADING = "Imported from a gRPC service. Check which capabilities are actions, and grant what each agent needs."


class _Method(NamedTuple):
    file: str
    service: str  # its full name
    proto: MethodDescriptorProto

    @property
    def short_name(self) -> str:
        return f"{self.service.rpartition('.')[2]}.{self.proto.name}"

    @property
    def only_reads(self) -> bool:
        options = self.proto.options
        return options.idempotency_level == MethodOptions.NO_SIDE_EFFECTS or bool(
            options.Extensions[annotations_pb2.http].get
        )


def import_grpc(
    source: str,
    name: str,
    base_url: str | None = None,
    access: Access | None = None,
    only: Sequence[str] = (),
    queries: Sequence[str] = (),
) -> Draft:
    """`source` is a server's URL or a descriptor set's file. Raises `ValueError`, with the fix."""
    access, draft, remarks = access or Access(), Draft(_HEADING), Remarks()
    files, methods = _read(source, base_url, access, draft.notes)
    shared = Counter(method.short_name for method in methods.values())
    reads = matching("--query", queries, methods)
    chosen = matching("--only", only, methods) if only else methods.keys()
    methods = {key: method for key, method in methods.items() if key in chosen}

    text = packed(needed(files, {method.file for method in methods.values()}))
    settings = {"url": base_url or source, **access.settings(), "descriptors": text}
    parse_connector({"grpc": settings})
    access.add_connector(draft, name, {"grpc": settings})
    descriptors, comments = Descriptors(text), comments_in(files.values())
    schemas = MessageSchemas(descriptors.pool, comments)
    for key, method in methods.items():
        capability = entry_name(name, key if shared[method.short_name] > 1 else method.short_name, draft.capabilities)
        note = remarks.about(capability)
        if streams(method.proto):
            note("left out, because only a unary method can be called, and not one that streams")
            continue
        path, is_query = f"{method.service}/{method.proto.name}", method.only_reads or key in reads
        described = descriptors.unary_method(path)
        entry = {
            "kind": "query" if is_query else "action",
            "connector": name,
            "description": prose(comments.get(key), DESCRIPTION_LENGTH)
            or f"{in_words(method.proto.name)} ({method.service}).",
            "deprecated": method.proto.options.deprecated,
            "idempotent": not is_query and method.proto.options.idempotency_level == MethodOptions.IDEMPOTENT,
            **_input_and_request(path, described.input_type, schemas, note),
            "paging": is_query and _paging(described, note),
        }
        entry = {key: value for key, value in entry.items() if value}
        draft.capabilities[capability] = with_trust(capability, entry, described.output_type, _fields_of)
        if is_query and not method.only_reads:
            note("made a query by --query, so it is retried and needs no grant by name")
    draft.notes += remarks.lines() + _extensions_in(files)
    if actions := sum(entry["kind"] == "action" for entry in draft.capabilities.values()):
        draft.notes.append(f"Actions: {actions}. If one of them only reads, name it with --query.")
    if not draft.capabilities:
        raise ValueError("\n".join(["There is no unary method to import.", *draft.notes]))
    return draft


def _read(source: str, base_url: str | None, access: Access, notes: list[str]) -> tuple[Files, dict[str, _Method]]:
    """The descriptors, and their methods by full name."""
    served = None
    if is_url(source):
        settings = parse_connector({"grpc": {"url": source, "descriptors": "", **access.settings()}}).settings
        files, served = reflect(settings, access.credential())
    else:
        files = read_descriptor_set(source)
        if not base_url:
            raise ValueError("Say where the server is: --base-url https://host:port, or http:// if it has no TLS.")
    services = {full_name(file.package, each.name): (file, each) for file in files.values() for each in file.service}
    notes += [
        f"{each}: left out, because the server does not describe it." for each in served or () if each not in services
    ]
    return files, {
        f"{name}.{method.name}": _Method(file.name, name, method)
        for name, (file, service) in sorted(services.items())
        if (served is None or name in served) and not name.startswith("grpc.reflection.")
        for method in service.method
    }


def _input_and_request(path: str, kind: Descriptor, schemas: MessageSchemas, note: Note) -> JsonObject:
    if is_well_known(kind):
        schema = {"type": "object", "properties": {"value": schemas.of_message(kind)}, "required": ["value"]}
        return {"input": schema, "request": {"method": path, "message": "{value}"}}
    schema, names = with_legal_names(bundled(schemas.fields_of(kind), schemas, note))
    if not names:
        return {"request": {"method": path}}
    return {"input": schema, "request": {"method": path, "message": {key: f"{{{names[key]}}}" for key in names}}}


def _fields_of(kind: Any) -> dict[str, Any]:
    """A plain field's type is None."""
    if kind is None or is_well_known(kind) or kind.GetOptions().map_entry:
        return {}
    return {field.name: field.message_type for field in kind.fields}


def _paging(method: MethodDescriptor, note: Note) -> JsonObject | None:
    """Google's convention, AIP-158, by which the items are the reply's first list."""
    asked, answered = (
        {field.camelcase_name.lower(): field for field in kind.fields}
        for kind in (method.input_type, method.output_type)
    )
    token, following = asked.get("pagetoken"), answered.get("nextpagetoken")
    if not (token and following):
        return None
    lists = sorted(filter(is_list, answered.values()), key=lambda field: (not field.message_type, field.number))
    if not lists:
        note("its reply has no list, so its pages are not gathered")
        return None
    return {
        "by": "cursor",
        "param": token.name,
        "next": f"body.{following.name}",
        "items": lists[0].name,
        "follow": False,
    }


def _extensions_in(files: Files) -> list[str]:
    declared = [each for file in files.values() for each in file.extension]
    declared += [each for file in files.values() for _, _, message in messages_in(file) for each in message.extension]
    return [
        f"{each.extendee.removeprefix('.')}: its extension {each.name} is neither sent nor read."
        for each in declared
        if not each.extendee.startswith(".google.protobuf.")
    ]
