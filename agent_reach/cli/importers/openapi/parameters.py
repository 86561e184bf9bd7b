"""An operation's path, query, header and cookie parameters."""

import re
from collections.abc import Container

from agent_reach.cli.importers.openapi import paths
from agent_reach.cli.importers.openapi.inputs import Inputs
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.params.names import legal_names
from agent_reach.templates import literal

_PLACES = {"path": "path", "query": "query", "header": "headers", "cookie": "cookies"}
_CONNECTOR_HEADERS = ("accept", "accept-encoding", "content-type", "content-length", "transfer-encoding", "host")
_names_a_version = re.compile(r".*api[-_.]?version|v", re.IGNORECASE).fullmatch
# Documents ask for these in prose. They only show that no browser's form has made the request.
_NOT_FROM_A_FORM = re.compile(r"\b(X-[\w-]+): ?(no-?check|XMLHttpRequest)\b")


def add_parameters(inputs: Inputs, operation: Operation, secrets: Container[tuple[str, str]], has_body: bool) -> None:
    """`secrets` are the places, such as ("header", "x-api-key"), that credentials fill and a model must not."""
    declared = operation.parameters()
    template, in_path = _path(inputs, operation.path, declared)
    others = [each for each in declared if each["in"] != "path" and _is_given_by_caller(inputs, each, secrets)]
    names = legal_names(text(each["name"]) for each in [*in_path.values(), *others])

    def add(parameter: JsonObject) -> str:
        name = names[text(parameter["name"])]
        is_taken = name in inputs.properties or (has_body and name == "body")
        return _add(inputs, parameter, f"{name}_{parameter['in']}" if is_taken else name)

    placeholders = {spelling: add(parameter) for spelling, parameter in in_path.items()}
    inputs.request["path"] = paths.VARIABLE.sub(lambda match: placeholders[match[1]], template)
    for parameter in others:
        inputs.request.setdefault(_PLACES[parameter["in"]], {})[text(parameter["name"])] = add(parameter)
    for name, value in _NOT_FROM_A_FORM.findall(text(operation.fields.get("description"))):
        inputs.request.setdefault("headers", {}).setdefault(name, value)


def _path(inputs: Inputs, path: str, declared: list[JsonObject]) -> tuple[str, dict[str, JsonObject]]:
    """The path's template, and the parameter for each of its variables."""
    unused = {text(each.get("name")): each for each in declared if each["in"] == "path"}
    template = paths.template_of(path, unused, [text(each.get("name")) for each in declared if each["in"] == "query"])
    found = {}
    for spelling in dict.fromkeys(paths.VARIABLE.findall(template)):
        variable = paths.variable_of(spelling, unused)
        if variable.name not in unused and len(unused) == 1 and len(paths.VARIABLE.findall(template)) == 1:
            inputs.note(f"its path has {spelling!r}, which is taken to be the path parameter {min(unused)!r}")
            unused = {variable.name: unused.popitem()[1]}
        elif variable.name not in unused:
            inputs.note(f"the path parameter {spelling!r} is not declared, so it is taken to be text or a whole number")
        parameter = unused.pop(variable.name, {"in": "path", "schema": {"type": ["string", "integer"]}})
        schema = inputs.schemas.merged(parameter.get("schema"), inputs.note)
        if variable.pattern and "pattern" not in schema:
            parameter = parameter | {"schema": schema | {"pattern": variable.pattern}}
        spans = variable.spans_segments or paths.spans_segments(parameter, schema)
        name = variable.name.strip("+*") or variable.name
        found[spelling] = parameter | {"name": name, "required": True, "allowReserved": spans}
    for name in unused:
        inputs.note(f"the path parameter {name!r} is left out, because the path has no place for it")
    return template, found


def _is_given_by_caller(inputs: Inputs, parameter: JsonObject, secrets: Container[tuple[str, str]]) -> bool:
    name, place = text(parameter.get("name")), parameter["in"]
    if place not in _PLACES or not name:
        inputs.note(f"the parameter {name!r} is left out, because it has no name or is in {place!r}")
        return False
    if (place, name.lower()) in secrets:
        return False
    if (place, name.lower()) == ("header", "authorization"):
        inputs.note("its Authorization header is not a parameter. Give the connector a credential")
        return False
    if place == "header" and name.lower() in ("accept", "content-type"):
        usual = inputs.usual_value(parameter.get("schema"), takes_default=True)
        if isinstance(usual, str) and name.lower() == "accept":
            inputs.request.setdefault("headers", {})["Accept"] = literal(usual)
        elif isinstance(usual, str):
            inputs.content_type = usual
    return place != "header" or name.lower() not in _CONNECTOR_HEADERS


def _add(inputs: Inputs, parameter: JsonObject, name: str) -> str:
    sent, place = text(parameter["name"]), parameter["in"]
    schema: Json = parameter.get("schema")
    for media_type, content in members(parameter.get("content")).items():
        schema = members(content).get("schema")
        parameter = parameter | {"style": "json" if "json" in media_type else None}
    required, usual = parameter.get("required") is True, _constant(inputs, parameter, schema)
    description = parameter.get("description")
    placeholder = inputs.add(name, schema, sent=sent, required=required, description=description, default=usual)
    inputs.set_style(_PLACES[place], placeholder[1:-1] if place == "path" else sent, parameter, schema)
    return placeholder


def _constant(inputs: Inputs, parameter: JsonObject, schema: Json) -> Json:
    """The value to send when none is given, if the protocol has one.

    Any other default is the server's to apply, or is a careless example, such as the id of what to delete.
    """
    name, place, required = text(parameter["name"]), parameter["in"], parameter.get("required") is True
    if _names_a_version(name) or (place == "header" and "version" in name.lower()):
        return inputs.usual_value(schema, takes_default=True)
    if place == "header" and "default" in inputs.schemas.merged(schema, inputs.note):
        return inputs.usual_value(schema, takes_default=True)
    selects = place == "query" and inputs.request["method"] == "GET"
    return inputs.usual_value(schema, takes_default=selects) if required else None
