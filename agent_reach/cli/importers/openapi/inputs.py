"""Gathers one capability's input and request, starting with its path, query, header and cookie parameters."""

import re
from collections.abc import Container
from dataclasses import dataclass, field

from agent_reach.cli.importers.bundle import bundled
from agent_reach.cli.importers.draft import parameter_name, prose, unique
from agent_reach.cli.importers.openapi.keywords import description_of
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject

_PLACES = {"path": "path", "query": "query", "header": "headers", "cookie": "cookies"}
_VARIABLE = re.compile(r"\{([^{}]+)\}")
_CONNECTOR_HEADERS = ("accept", "accept-encoding", "content-type", "content-length", "transfer-encoding", "host")


@dataclass
class Inputs:
    schemas: Schemas
    note: Note
    request: JsonObject = field(default_factory=dict)
    properties: JsonObject = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    dependent_required: dict[str, list[str]] = field(default_factory=dict)

    def add(self, name: str, schema: Json, *, required: bool = False, description: Json = None) -> str:
        """Adds a parameter, and returns its placeholder."""
        name = unique(name, self.properties)
        converted = self.schemas.convert(schema, self.note)
        if prose(description, 10):
            described = description_of(self.schemas.merged(schema, self.note) | {"description": description})
            converted = converted | {"description": described}
        self.properties[name] = converted
        if required:
            self.required.append(name)
        return f"{{{name}}}"

    def set_style(self, where: str, name: str, declared: JsonObject, schema: Json) -> None:
        """Records how a value is spelled, if that can differ from the default."""
        usual = "simple" if where in ("path", "headers") else "form"
        style = text(declared.get("style")) or usual
        explodes = style in ("form", "deepObject")
        settings: JsonObject = {"style": style} if style != usual else {}
        if self.is_scalar(schema) and style not in ("label", "matrix", "json"):
            settings = {}
        elif declared.get("explode") is (not explodes) and style != "deepObject":
            settings["explode"] = not explodes
        if declared.get("allowReserved") is True:
            settings["allow_reserved"] = True
        if settings:
            self.request.setdefault("styles", {}).setdefault(where, {})[name] = settings

    def is_scalar(self, schema: Json) -> bool:
        return members(self.schemas.merged(schema, self.note)).get("type") in ("string", "integer", "number", "boolean")

    def schema(self) -> JsonObject:
        keywords = {
            "properties": self.properties,
            "required": self.required,
            "dependentRequired": self.dependent_required,
        }
        return bundled(
            {"type": "object"} | {key: value for key, value in keywords.items() if value}, self.schemas, self.note
        )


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
