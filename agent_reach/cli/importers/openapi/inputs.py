"""The parameters and request of one capability, as they are gathered."""

from dataclasses import dataclass, field

from agent_reach.cli.importers.draft import prose, unique
from agent_reach.cli.importers.openapi.bundle import bundled
from agent_reach.cli.importers.openapi.keywords import description_of
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.source import members, text
from agent_reach.common.exact_json import Json, JsonObject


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
