"""An operation's request body. Its properties become parameters where they can, and otherwise it is `body`."""

from collections import deque

from agent_reach.cli.importers.draft import parameter_name
from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.keywords import is_binary
from agent_reach.cli.importers.openapi.operations import FORM, MULTIPART
from agent_reach.cli.importers.openapi.schemas import alternatives_of, reference_of
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.connectors.http.decoding import media_type
from agent_reach.templates import literal

_PREFERENCE = ("json", "form", "multipart", "xml", "text", "binary")
_IMPLIED_TYPES = ("application/json", FORM, MULTIPART, "application/xml", "text/plain", "application/octet-stream")
_FILE_NAME = {"type": "string", "description": "The file's name."}

MAX_XML_PATHS = 300


def add_body(inputs: Inputs, body: JsonObject) -> None:
    content = {name: members(media) for name, media in members(body.get("content")).items()}
    kinds = {name: _kind(inputs, name, media.get("schema")) for name, media in content.items()}
    if not kinds:
        return
    chosen = min(kinds, key=lambda name: (_PREFERENCE.index(kinds[name]), name not in _IMPLIED_TYPES, "*" in name))
    kind, node = kinds[chosen], content[chosen].get("schema")
    if chosen.startswith("multipart/") and not chosen.startswith(MULTIPART):
        raise ValueError(f"a {chosen} body cannot be sent")
    if "multipart" in kinds.values() and kind != "multipart":
        inputs.note(f"it is sent as {chosen}, so files that only its multipart form takes cannot be attached")

    schema = inputs.schemas.merged(node, inputs.note)
    if kind in ("text", "binary"):
        node = schema = {"type": "string", "format": "binary"} if kind == "binary" else _as_text_schema(schema)
    template: Json = _spread(inputs, body, schema)
    if template is None:
        required = body.get("required") is True
        template = inputs.add("body", node, required=required, description=body.get("description"))
    elif not template and body.get("required") is not True:
        return

    inputs.request |= _xml_request(inputs, node, template) if kind == "xml" else {kind: template}
    if kind in ("form", "multipart"):
        _add_encodings(inputs, kind, schema, members(content[chosen].get("encoding")))
    elif chosen not in _IMPLIED_TYPES and "*" not in chosen:
        inputs.request["content_type"] = literal(chosen)


def _kind(inputs: Inputs, name: str, node: Json) -> str:
    if name.startswith((FORM, MULTIPART)):
        return "form" if name.startswith(FORM) else "multipart"
    schema = inputs.schemas.merged(node, inputs.note)
    kind = media_type(name)[0]
    if kind == "xml" and (schema.get("type") == "string" or not schema):
        return "text"
    if kind == "binary" and "*/*" in name and schema and not is_binary(schema):
        return "json"
    if kind == "binary" and schema.get("type") == "string" and not is_binary(schema) and name not in _IMPLIED_TYPES:
        return "text"
    return kind


def _as_text_schema(schema: JsonObject) -> JsonObject:
    return schema if schema.get("type") == "string" and not is_binary(schema) else {"type": "string"}


def _spread(inputs: Inputs, body: JsonObject, schema: JsonObject) -> JsonObject | None:
    """Adds each property as a parameter and returns the body's template, or returns None if that cannot be done."""
    properties, required = inputs.schemas.writable(schema, inputs.note)
    is_closed = schema.get("additionalProperties") is False
    alternatives = [inputs.schemas.merged(each, inputs.note) for each in alternatives_of(schema)]
    if (
        "object" not in text(schema.get("type", "object"))
        or not (properties or is_closed)
        or any(members(each.get("properties")).keys() - properties.keys() for each in alternatives)
    ):
        return None
    properties |= {name: {} for name in required if name not in properties}
    names = {sent: parameter_name(sent) for sent in properties}
    if len(set(names.values()) - inputs.properties.keys()) < len(names):
        return None

    if alternatives:
        inputs.note("which of its body's properties go together is left to the server to check")
    if schema.get("additionalProperties") or schema.get("patternProperties"):
        inputs.note("its body may hold properties of any name, but only those that are declared can be given")
    # Many documents never say whether a body is required. One with required properties nearly always is.
    is_optional = body.get("required") is False
    if is_optional and required:
        inputs.request["optional_body"] = True
        for sent, name in names.items():
            if others := [names[other] for other in required if other != sent]:
                inputs.dependent_required[name] = others
    return {
        sent: inputs.add(name, properties[sent], required=sent in required and not is_optional)
        for sent, name in names.items()
    }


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
        if has_style:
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
        part |= {"base64": True, "filename": inputs.add(f"{parameter_name(name)}_filename", _FILE_NAME)}
    elif is_binary(inputs.schemas.merged(schema.get("items"), inputs.note)):
        part["base64"] = True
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
