"""An operation's request body. Its properties become parameters where they can, and otherwise it is `body`."""

from collections import deque
from collections.abc import Collection

from agent_reach.cli.importers.openapi.files import holds_bytes
from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.keywords import is_binary
from agent_reach.cli.importers.openapi.media_types import MERGE_PATCH, Media, chosen_media
from agent_reach.cli.importers.openapi.schemas import alternatives_of, reference_of
from agent_reach.cli.importers.openapi.source import items, members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.params.names import legal_name, legal_names
from agent_reach.connectors.http.decoding import media_type
from agent_reach.templates import literal

_FIELD_KINDS = ("json", "form", "multipart")
_FILE_NAME = {"type": "string", "description": "The file's name."}

MAX_XML_PATHS = 300


def add_body(inputs: Inputs, body: JsonObject, secret_fields: Collection[str]) -> None:
    """`secret_fields` are the properties that stand for the credential."""
    if not (content := members(body.get("content"))):
        return
    media = chosen_media(inputs.schemas, content, inputs.note)
    kind, node = media.kind, media.node
    schema = inputs.schemas.widened(inputs.schemas.merged(node, inputs.note), inputs.note)
    if secret_fields:
        node = schema = _without_fields(schema, secret_fields)
    template: Json = _spread(inputs, body, schema, media)
    if template is None:
        required = body.get("required") is True
        template = inputs.add("body", node, required=required, description=body.get("description"))
    elif not template and body.get("required") is not True and not secret_fields:
        return

    inputs.request |= _xml_request(inputs, node, template) if kind == "xml" else {kind: template}
    if kind in ("form", "multipart"):
        _add_encodings(inputs, kind, schema, media.encodings)
        return
    if (media.is_implied or "*" in media.name) and inputs.content_type and media_type(inputs.content_type)[0] == kind:
        media.name = inputs.content_type
    if not (media.is_implied or "*" in media.name):
        inputs.request["content_type"] = literal(media.name)


def _without_fields(schema: JsonObject, names: Collection[str]) -> JsonObject:
    properties = {name: node for name, node in members(schema.get("properties")).items() if name not in names}
    required = [name for name in items(schema.get("required")) if name not in names]
    return (
        ({} if properties else {"additionalProperties": False})
        | schema
        | {"properties": properties, "required": required}
    )


def _spread(inputs: Inputs, body: JsonObject, schema: JsonObject, media: Media) -> JsonObject | None:
    """Adds each property as a parameter and returns the body's template, or returns None if that cannot be done."""
    properties, required = inputs.schemas.writable(schema, inputs.note)
    others = schema.get("additionalProperties")
    is_open = others is True or isinstance(others, dict) or bool(schema.get("patternProperties"))
    if (
        "object" not in text(schema.get("type", "object"))
        or not (properties or (others is False and not is_open))
        or inputs.schemas.field_names(schema, inputs.note) - properties.keys()
        or (is_open and media.kind not in _FIELD_KINDS)
    ):
        return None
    properties |= {name: {} for name in required if name not in properties}
    names = legal_names(properties)
    if not inputs.properties.keys().isdisjoint(names.values()):
        return None

    if alternatives_of(schema):
        inputs.note("which of its body's properties go together is left to the server to check")
    if is_open:
        inputs.request["other_params_in_body"] = True
        is_typed = isinstance(others, dict) and not schema.get("patternProperties")
        inputs.other_properties = (is_typed and inputs.schemas.convert(others, inputs.note)) or True
    # Many documents never say whether a body is required. One with required properties nearly always is.
    is_optional = body.get("required") is False
    if is_optional and required:
        inputs.request["optional_body"] = True
        for sent, name in names.items():
            if needed := [names[other] for other in required if other != sent]:
                inputs.dependent_required[name] = needed
    template = {}
    for sent, name in names.items():
        node, is_required = properties[sent], sent in required and not is_optional
        if media.name == MERGE_PATCH and not is_required:  # in which null removes a field
            node = inputs.schemas.merged(node, inputs.note) | {"nullable": True}
        constant = inputs.usual_value(node) if is_required else None
        template[sent] = inputs.add(name, node, sent=sent, required=is_required, default=constant)
    return template


def _add_encodings(inputs: Inputs, kind: str, schema: JsonObject, encodings: JsonObject) -> None:
    properties: JsonObject = {}
    for each in [*alternatives_of(schema), schema]:
        properties |= inputs.schemas.writable(inputs.schemas.merged(each, inputs.note), inputs.note)[0]
    template = inputs.request[kind]
    for name, node in properties.items():
        if isinstance(template, dict) and name not in template:
            continue
        encoding = members(encodings.get(name))
        content_type = text(encoding.get("contentType")).partition(",")[0].strip()
        has_style = bool(encoding.keys() & {"style", "explode", "allowReserved"})
        if has_style and not (kind == "multipart" and holds_bytes(inputs.schemas, node, inputs.note)):
            inputs.set_style("form", name, encoding, node)
        elif kind == "form" and ("json" in content_type or _is_object(inputs, node)):
            inputs.set_style("form", name, {"style": "json"}, node)
        elif kind == "multipart":
            _add_part(inputs, name, node, "" if "*" in content_type else content_type)
        if encoding.get("headers"):
            inputs.note(f"the headers of the part {name!r} are not sent")


def _is_object(inputs: Inputs, node: Json) -> bool:
    """With no style given, an object is one field of a form, in JSON."""
    schema = inputs.schemas.merged(node, inputs.note)
    return "object" in text(schema.get("type")) or "properties" in schema


def _add_part(inputs: Inputs, name: str, node: Json, content_type: str) -> None:
    schema = inputs.schemas.merged(node, inputs.note)
    part: JsonObject = {"content_type": literal(content_type)} if content_type else {}
    if is_binary(schema):
        part |= {"base64": True, "filename": inputs.add(f"{legal_name(name)[:50]}_filename", _FILE_NAME)}
    elif holds_bytes(inputs.schemas, schema, inputs.note):
        names = {"type": "array", "items": {"type": "string"}, "description": "The files' names, in the same order."}
        part |= {"base64": True, "filename": inputs.add(f"{legal_name(name)[:50]}_filenames", names)}
    if part:
        inputs.request.setdefault("parts", {})[name] = part


def _xml_request(inputs: Inputs, node: Json, template: JsonObject | str) -> JsonObject:
    """Turns OpenAPI's `xml` hints into a request's root element and its `xml_names`."""
    schema = inputs.schemas.merged(node, inputs.note)
    namespaces: JsonObject = {}
    root = _xml_name(schema, _schema_name(node) or "body", namespaces)
    if schema.get("type") == "array":
        schema, template = {"properties": {"item": schema | {"xml": {}}}}, {"item": template}
    names = _nested_xml_names(inputs, root, schema, namespaces)
    if isinstance(template, str) and namespaces:
        # A caller's value stands for the whole root element, so the namespaces need a template around it.
        properties = members(schema.get("properties"))
        template = {key: f"{template[:-1]}.{key}}}" for key in properties} or {"#text": template}
    content = template if isinstance(template, str) else namespaces | template
    return {"xml": {root: content}} | ({"xml_names": names} if names else {})


def _nested_xml_names(inputs: Inputs, root: str, schema: JsonObject, namespaces: JsonObject) -> dict[str, str]:
    names: dict[str, str] = {}
    waiting, visited = deque([(root, schema)]), 0
    while waiting and visited < MAX_XML_PATHS:
        path, parent = waiting.popleft()
        for key, node in members(parent.get("properties")).items():
            visited += 1
            member = inputs.schemas.merged(node, inputs.note)
            hint = members(member.get("xml"))
            name = _xml_name(member, key, namespaces)
            if member.get("type") == "array":
                wrapper, member = name, inputs.schemas.merged(member.get("items"), inputs.note)
                name = _xml_name(member, wrapper if hint.get("wrapped") is True else key, namespaces)
                name = f"{wrapper}/{name}" if hint.get("wrapped") is True else name
            elif hint.get("attribute") is True:
                name = f"@{name}"
            if name != key:
                names[f"{path}.{key}"] = name
            waiting.append((f"{path}.{key}", member))
    if any("properties" in member for _, member in waiting) and names:
        inputs.note(f"XML names past the first {MAX_XML_PATHS} properties are sent as the properties are spelled")
    return names


def _xml_name(schema: JsonObject, usual: str, namespaces: JsonObject) -> str:
    """An element's name. Its namespace is added to those that the root declares."""
    hint = members(schema.get("xml"))
    name, prefix, namespace = text(hint.get("name")) or usual, text(hint.get("prefix")), text(hint.get("namespace"))
    if namespace := literal(namespace):
        if not prefix and namespaces.get("@xmlns", namespace) != namespace:
            prefix = f"ns{len(namespaces)}"
        namespaces[f"@xmlns:{prefix}" if prefix else "@xmlns"] = namespace
    return f"{prefix}:{name}" if prefix else name


def _schema_name(node: Json) -> str:
    return (reference_of(members(node)) or "").rpartition("/")[2]
