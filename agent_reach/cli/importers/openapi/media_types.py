"""Which of a request body's media types is sent, and how. The schema has a say, as documents mislabel bodies."""

from dataclasses import dataclass

from agent_reach.cli.importers.openapi.files import FILE, as_files, asks_for_multipart, with_files_marked
from agent_reach.cli.importers.openapi.keywords import is_binary
from agent_reach.cli.importers.openapi.operations import FORM, MULTIPART
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.connectors.http.decoding import media_type

MERGE_PATCH, JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"

# The type that a request's key implies, in order of preference.
_IMPLIED = {"json": "application/json", "form": FORM, "multipart": MULTIPART, "xml": "application/xml"}
_IMPLIED |= {"text": "text/plain", "binary": "application/octet-stream"}
_PATCH_OPERATIONS = {
    "type": "array",
    "description": "A JSON Patch.",
    "items": {
        "type": "object",
        "properties": {
            "op": {"type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string", "description": "A JSON pointer, such as /spec/size."},
            "from": {"type": "string"},
            "value": {},
        },
        "required": ["op", "path"],
    },
}


@dataclass
class Media:
    name: str  # the content type
    kind: str  # the request's key for the body
    node: Json  # its schema, as the document has it
    encodings: JsonObject
    misfit: int = 0  # 1 if the document does not describe the body, and 2 if it describes what this type cannot carry

    @property
    def is_implied(self) -> bool:
        return self.name == _IMPLIED[self.kind]

    def rank(self) -> tuple[int | bool, ...]:
        return (
            self.misfit,
            list(_IMPLIED).index(self.kind),
            not self.is_implied,
            self.name != MERGE_PATCH,
            "*" in self.name,
        )


def chosen_media(schemas: Schemas, content: dict[str, JsonObject], note: Note) -> Media:
    """Raises `ValueError` if none can be sent."""
    sendable = [name for name in content if name.lower().startswith(MULTIPART) or "multipart/" not in name.lower()]
    if not sendable:
        raise ValueError(f"a {next(iter(content))} body cannot be sent")
    offered = [_media(schemas, name, content[name]) for name in sendable]
    chosen = min(offered, key=Media.rank)
    schema, multipart = schemas.merged(chosen.node, note), next((m for m in offered if m.kind == "multipart"), None)
    if (chosen.kind == "form" or (multipart and chosen.kind == "json")) and asks_for_multipart(schemas, schema, note):
        chosen = multipart or Media(MULTIPART, "multipart", chosen.node, chosen.encodings)
    elif multipart and multipart is not chosen and multipart.node != chosen.node:
        note(f"it is sent as {chosen.name}, so files that only its multipart form takes cannot be attached")
    if chosen.kind == "multipart":
        chosen.node = _multipart_schema(schemas, chosen, note)
    elif chosen.kind == "binary" and not chosen.is_implied and sum(m.kind == "binary" for m in offered) > 1:
        note(f"its body is sent as {chosen.name}, though it takes other types too. Change `content_type` for those")
    return chosen


def _media(schemas: Schemas, name: str, declared: JsonObject) -> Media:
    media = Media(name, media_type(name)[0], declared.get("schema"), members(declared.get("encoding")))
    schema, essence = schemas.merged(media.node, lambda _: None), name.lower().partition(";")[0].strip()
    types = text(schema.get("type"))
    is_object, is_bytes = "object" in types or "properties" in schema, is_binary(schema)
    is_text = types == "string" and not is_bytes
    media.misfit = int(not schema and media.kind != "binary")
    if essence == MULTIPART:
        media.kind, media.misfit = "multipart", int(not schema)
    elif essence == FORM:
        media.kind, media.misfit = "text" if is_text else "form", 2 if types == "array" else int(not schema)
    elif media.kind == "json" and is_bytes:
        media.kind, media.misfit = "binary", 2
    elif essence == JSON_PATCH and "array" not in types:
        media.misfit = 2  # Kubernetes and ASP.NET give every type of an operation the same schema
        media.node = media.node if members(schema.get("properties")).keys() - {"operations"} else _PATCH_OPERATIONS
    elif essence == MERGE_PATCH and types == "array":
        media.misfit = 2
    elif media.kind == "xml" and (types == "string" or not schema):
        media.kind = "text"
    elif essence in ("*/*", "application/*") and schema and not is_bytes:
        media.kind = "json"
    elif "yaml" in essence and is_object:
        media.kind, media.misfit = "json", 1  # JSON is YAML
    elif media.kind == "binary" and is_text and not media.is_implied and essence.startswith("application/"):
        media.kind = "binary" if "contentMediaType" in schema or "format" in schema else "text"
    if media.kind == "binary":
        media.node = FILE | {"description": schema.get("description")}
    elif media.kind == "text" and not is_text:
        media.node = {"type": "string", "description": schema.get("description") or f"The body, as {essence}."}
    return media


def _multipart_schema(schemas: Schemas, media: Media, note: Note) -> JsonObject:
    schema = schemas.merged(media.node, note)
    is_bare = schema.get("type") in ("string", "array") or not schema
    if not (files := as_files(schemas, media.node, note, "file")) and not is_bare:
        return with_files_marked(schemas, schema, media.encodings, note)
    # Every part has a name, which such a document leaves out.
    name = next(iter(media.encodings), "file")
    note(f"its multipart body names no field, so it is taken to be files in the field {name!r}")
    files = files or ({"type": "array", "items": FILE} if schema.get("type") == "array" else FILE)
    return {"type": "object", "properties": {name: files}, "required": [name]}
