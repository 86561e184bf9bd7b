"""Gathers one capability's input and request."""

from contextlib import suppress
from dataclasses import dataclass, field

import jsonschema_rs

from agent_reach.cli.importers.bundle import bundled
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.cli.importers.openapi.keywords import description_of, plain_keywords
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject, loads
from agent_reach.common.params.names import legal_names, origin_of


@dataclass
class Inputs:
    schemas: Schemas
    note: Note
    request: JsonObject = field(default_factory=dict)
    properties: JsonObject = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    dependent_required: dict[str, list[str]] = field(default_factory=dict)
    other_properties: JsonObject | bool = False  # the schema of parameters that are not declared
    content_type: str = ""  # what a Content-Type parameter says that it usually is

    def add(
        self,
        name: str,
        schema: Json,
        *,
        sent: str = "",
        required: bool = False,
        description: Json = None,
        default: Json = None,
    ) -> str:
        """Adds a parameter, and returns its placeholder. `sent` is the upstream's name for it."""
        legal = legal_names([name], self.properties)[name]
        converted = self.schemas.convert(schema, self.note)
        origin = origin_of(sent or name, name)
        if prose(description, 10) or origin or default is not None:
            said = self.schemas.merged(schema, self.note) | ({"description": description} if description else {})
            described = sentences(origin, description_of(said if default is None else said | {"default": None}))
            converted = {key: value for key, value in converted.items() if key != "description"}
            converted |= {"description": described} if described else {}
        self.properties[legal] = converted if default is None else converted | {"default": default}
        if required and default is None:
            self.required.append(legal)
        return f"{{{legal}}}"

    def usual_value(self, node: Json, *, takes_default: bool = False) -> Json:
        """The one value that a schema allows, or else its default, or None. A lone `true` is a confirmation to give."""
        schema = self.schemas.merged(node, self.note)
        rules = plain_keywords(schema, self.note)
        if len(values := rules.get("enum", ())) == 1 and not isinstance(values[0], bool):
            return values[0]
        if not takes_default or (default := schema.get("default")) in (None, "", [], {}):
            return None
        spellings = [default, text(default)]  # documents write 2 for "2", and "2" for 2
        with suppress(ValueError):
            spellings.append(loads(text(default)))
        return next((each for each in spellings if jsonschema_rs.is_valid(rules, each)), None)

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
            "additionalProperties": self.other_properties,
        }
        return bundled(
            {"type": "object"} | {key: value for key, value in keywords.items() if value}, self.schemas, self.note
        )
