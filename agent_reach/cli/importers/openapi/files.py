"""Which fields of a multipart body are files. Each generator has its own way of saying so."""

import re

from agent_reach.cli.importers.openapi.keywords import is_binary
from agent_reach.cli.importers.openapi.schemas import Note, Schemas, alternatives_of, reference_of
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject

FILE: JsonObject = {"type": "string", "format": "binary"}

_MAX_DEPTH = 4
# Classes that frameworks hand an upload in, and that generators describe as if they were sent as JSON.
_is_upload_class = re.compile(r"MultipartFile|I?FormFile|Upload(ed)?File|FilePart|InputStream|File").fullmatch
_is_named_like_a_file = re.compile(
    r"(.*[_-])?(file|attachment|upload|image|photo)s?(\[\d*\])?", re.IGNORECASE
).fullmatch


def with_files_marked(schemas: Schemas, schema: JsonObject, encodings: JsonObject, note: Note) -> JsonObject:
    """A multipart body's merged schema, in which each file is `FILE`, or an array of it."""
    properties = {}
    for name, node in members(schema.get("properties")).items():
        content_type = text(members(encodings.get(name)).get("contentType"))
        properties[name] = as_files(schemas, node, note, name, content_type) or node
    marked = schema | {"properties": properties}
    if not (alternatives := [schemas.merged(each, note) for each in alternatives_of(schema)]):
        return marked
    options = [with_files_marked(schemas, each | {"oneOf": [], "anyOf": []}, encodings, note) for each in alternatives]
    return marked | {"anyOf": [], "oneOf": options}


def as_files(
    schemas: Schemas, node: Json, note: Note, name: str = "", content_type: str = "", depth: int = 0
) -> JsonObject | None:
    """The schema of a file or a list of files, if that is what a part is."""
    schema = schemas.merged(node, note)
    if depth > _MAX_DEPTH or schema.get("readOnly") is True:
        return None
    described: JsonObject = {key: schema[key] for key in ("description", "deprecated", "required") if key in schema}
    if "items" in schema or schema.get("type") == "array":
        counts: JsonObject = {key: schema[key] for key in ("minItems", "maxItems") if key in schema}
        is_list = is_binary(schema) or as_files(schemas, schema.get("items"), note, name, content_type, depth + 1)
        return {"type": "array", "items": FILE, **counts, **described} if is_list else None
    if options := [each for each in alternatives_of(schema) if members(each).get("type") != "null"]:
        files = [found for each in options if (found := as_files(schemas, each, note, name, content_type, depth + 1))]
        if files and len(files) < len(options):
            note(f"the part {name!r} is sent as a file, though it may also be text")
        return max(files, key=lambda each: "items" in each) | described if files else None
    is_upload = _is_upload_class(re.split("[/.]", reference_of(members(node)) or "")[-1]) and "json" not in content_type
    return FILE | described if is_upload or _is_file(schema, name, content_type) else None


def asks_for_multipart(schemas: Schemas, schema: JsonObject, note: Note) -> bool:
    """Whether a body that is declared as something else has a field that only a multipart body can carry."""
    fields = {name: schemas.merged(node, note) for name, node in members(schema.get("properties")).items()}
    return any(
        holds_bytes(schemas, field, note) or _is_described_as_part(name, field) for name, field in fields.items()
    )


def holds_bytes(schemas: Schemas, node: Json, note: Note) -> bool:
    schema = schemas.merged(node, note)
    return is_binary(schema) or is_binary(schemas.merged(schema.get("items"), note))


def _is_file(schema: JsonObject, name: str, content_type: str) -> bool:
    if is_binary(schema) or schema.get("format") == "file":
        return True
    kind = text(schema.get("type"))
    is_encoded = "contentEncoding" in schema or schema.get("format") in ("byte", "base64")
    if is_encoded or "enum" in schema or "properties" in schema or (kind and "string" not in kind):
        return False
    if declared := text(schema.get("contentMediaType")) or content_type:
        return not re.match(r"text/plain|[^,]*json[^,]*$", declared) or bool(_is_named_like_a_file(name))
    return _is_described_as_part(name, schema) or (not kind and bool(_is_named_like_a_file(name)))


def _is_described_as_part(name: str, schema: JsonObject) -> bool:
    return bool(_is_named_like_a_file(name)) and "multipart/form-data" in text(schema.get("description"))
