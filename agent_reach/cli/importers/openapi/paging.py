"""An operation's `paging`, worked out from its parameters and from an example of its reply, made from the schema."""

from agent_reach.catalog.paths import spell
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.schemas import Schemas, alternatives_of
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.results.page_signs import find_items, read_signs, value_at
from agent_reach.core.results.paging_conventions import Controls, infer_paging
from agent_reach.replies.reply import Reply

_ENVELOPE_DEPTH, _ITEM_DEPTH = 5, 2
_BY_FORMAT = {"uri": "https://", "url": "https://", "uri-reference": "https://", "date-time": "2000-01-01"}
_BY_TYPE: JsonObject = {"integer": 1, "number": 1, "boolean": True}


def paging_of(operation: Operation, capability: JsonObject, schemas: Schemas) -> JsonObject | None:
    """It never follows, so a plain call makes one request."""
    controls = Controls(members(members(capability.get("input")).get("properties")), capability["request"])
    if capability["kind"] != "query" or not controls.roles:
        return None
    reply = example_reply(operation, schemas)
    place = find_items(reply.body)
    if place is None and "size" not in controls.roles:
        return None
    items = [] if place is None else value_at(reply.body, place)
    paging = infer_paging(controls, read_signs(reply, takes_pages=True), items, operation.path)
    return paging and paging | ({"items": spell(place)} if place else {}) | {"follow": False}


def example_reply(operation: Operation, schemas: Schemas) -> Reply:
    reply = operation.success()
    headers = {name.lower(): "1" for name in members(reply.get("headers"))}
    if "link" in headers:
        headers["link"] = "<https://>; rel=next"
    return Reply(_example(reply.get("schema"), schemas, _ENVELOPE_DEPTH), headers=headers)


def _example(node: Json, schemas: Schemas, depth: int) -> Json:
    schema = schemas.merged(node, lambda _: None)
    if "properties" not in schema:
        first = next((each for each in alternatives_of(schema) if members(each).get("type") != "null"), None)
        schema = schemas.merged(first, lambda _: None) | schema
    if "items" in schema:
        return [_example(schema["items"], schemas, min(depth - 1, _ITEM_DEPTH))] if depth else []
    if properties := members(schema.get("properties")):
        return {name: _example(each, schemas, depth - 1) for name, each in properties.items()} if depth else {}
    kind = text(schema.get("type"))  # which may be a list
    plain = _BY_FORMAT.get(text(schema.get("format")), "text")
    return next((value for name, value in _BY_TYPE.items() if name in kind), plain)
