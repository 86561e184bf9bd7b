"""An operation's path, query, header and cookie parameters."""

import re
from collections.abc import Container

from agent_reach.cli.importers.draft import parameter_name
from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject

_PLACES = {"path": "path", "query": "query", "header": "headers", "cookie": "cookies"}
_VARIABLE = re.compile(r"\{([^{}]+)\}")
_CONNECTOR_HEADERS = ("accept", "accept-encoding", "content-type", "content-length", "transfer-encoding", "host")


def add_parameters(inputs: Inputs, operation: Operation, secrets: Container[tuple[str, str]], has_body: bool) -> None:
    """`secrets` are the places, such as ("header", "x-api-key"), that credentials fill and a model must not."""
    path = operation.path.partition("#")[0]  # some documents tell operations apart by a part that is never sent
    parameters = operation.parameters()
    in_path = {text(each.get("name")): each for each in parameters if each.get("in") == "path"}
    placeholders: dict[str, str] = {}
    for name in dict.fromkeys(_VARIABLE.findall(path)):
        if name not in in_path:
            inputs.note(f"the path parameter {name!r} is not declared, so it is taken to be text or a whole number")
        parameter = in_path.pop(name, {"name": name, "in": "path", "schema": {"type": ["string", "integer"]}})
        placeholders[name] = _add(inputs, parameter | {"required": True}, has_body)
    inputs.request["path"] = _VARIABLE.sub(lambda match: placeholders[match[1]], path)
    for name in in_path:
        inputs.note(f"the path parameter {name!r} is left out, because the path has no place for it")

    for parameter in parameters:
        name, place = text(parameter.get("name")), text(parameter.get("in"))
        if place not in _PLACES or not name:
            inputs.note(f"the parameter {name!r} is left out, because it has no name or is in {place!r}")
        elif place == "path" or (place, name.lower()) in secrets:
            continue
        elif place == "header" and name.lower() == "authorization":
            inputs.note("its Authorization header is not a parameter. Give the connector a credential")
        elif place != "header" or name.lower() not in _CONNECTOR_HEADERS:
            inputs.request.setdefault(_PLACES[place], {})[name] = _add(inputs, parameter, has_body)


def _add(inputs: Inputs, parameter: JsonObject, has_body: bool) -> str:
    sent_name, place = text(parameter["name"]), parameter["in"]
    name = parameter_name(sent_name)
    if name in inputs.properties or (has_body and name == "body"):
        name = f"{name}_{place}"
    schema: Json = parameter.get("schema")
    for media_type, content in members(parameter.get("content")).items():
        schema = members(content).get("schema")
        parameter = parameter | {"style": "json" if "json" in media_type else None}
    required, description = parameter.get("required") is True, parameter.get("description")
    placeholder = inputs.add(name, schema, required=required, description=description)
    inputs.set_style(_PLACES[place], placeholder[1:-1] if place == "path" else sent_name, parameter, schema)
    return placeholder
