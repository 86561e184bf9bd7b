"""An XML body: OpenAPI's `xml` hints, as a request's root element and its `xml_names`."""

from collections import deque

from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.schemas import reference_of
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.templates import literal

MAX_PATHS = 300


def xml_request(inputs: Inputs, node: Json, template: JsonObject | str) -> JsonObject:
    schema = inputs.schemas.merged(node, inputs.note)
    namespaces: JsonObject = {}
    root = _name(schema, _schema_name(node) or "body", namespaces)
    if schema.get("type") == "array":
        schema, template = {"properties": {"item": schema | {"xml": {}}}}, {"item": template}
    names = _nested_names(inputs, root, schema, namespaces)
    if isinstance(template, str) and namespaces:
        # A caller's value stands for the whole root element, so the namespaces need a template around it.
        properties = members(schema.get("properties"))
        template = {key: f"{template[:-1]}.{key}}}" for key in properties} or {"#text": template}
    content = template if isinstance(template, str) else namespaces | template
    return {"xml": {root: content}} | ({"xml_names": names} if names else {})


def _nested_names(inputs: Inputs, root: str, schema: JsonObject, namespaces: JsonObject) -> dict[str, str]:
    names: dict[str, str] = {}
    waiting, visited = deque([(root, schema)]), 0
    while waiting and visited < MAX_PATHS:
        path, parent = waiting.popleft()
        for key, node in members(parent.get("properties")).items():
            visited += 1
            member = inputs.schemas.merged(node, inputs.note)
            hint = members(member.get("xml"))
            name = _name(member, key, namespaces)
            if member.get("type") == "array":
                wrapper, member = name, inputs.schemas.merged(member.get("items"), inputs.note)
                name = _name(member, wrapper if hint.get("wrapped") is True else key, namespaces)
                name = f"{wrapper}/{name}" if hint.get("wrapped") is True else name
            elif hint.get("attribute") is True:
                name = f"@{name}"
            if name != key:
                names[f"{path}.{key}"] = name
            waiting.append((f"{path}.{key}", member))
    if any("properties" in member for _, member in waiting) and names:
        inputs.note(f"XML names past the first {MAX_PATHS} properties are sent as the properties are spelled")
    return names


def _name(schema: JsonObject, usual: str, namespaces: JsonObject) -> str:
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
