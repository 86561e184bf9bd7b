"""Notices a result that breaks its declared schema. Extra fields are not drift."""

import jsonschema_rs

from agent_reach.catalog.paths import spell
from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.params.schemas import Schema, never_fetch
from agent_reach.common.params.shapes import resolve

_CLOSING = ("additionalProperties", "unevaluatedProperties")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "contains", "allOf", "anyOf", "oneOf", "then", "else", *_CLOSING)
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class OutputSchema:
    def __init__(self, schema: JsonObject) -> None:
        """Raises `ValueError` if `schema` is not a JSON Schema that stands alone."""
        Schema(schema)  # as it was written, so that a mistake is reported at its own place
        self._validator = jsonschema_rs.validator_for(
            _opened(schema, schema), validate_formats=False, retriever=never_fetch
        )

    def drift(self, value: Json) -> str | None:
        """The first way in which `value` breaks the schema. It quotes no value, as none has passed the allowlist."""
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            return _describe(error)
        return None


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = spell(error.instance_path) or "the result"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        return f"{place} lacks the required field {preview(error.kind.property)}"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Type):
        return f"{place} is {_KINDS.get(type(error.instance), 'a number')}, not {' or '.join(error.kind.types)}"
    return f"{place} breaks the schema's {error.kind.name!r}"


def _opened(schema: Json, root: JsonObject) -> Json:
    """The schema, with no rule against extra fields."""
    if isinstance(schema, list):
        return [_opened(each, root) for each in schema]
    if not isinstance(schema, dict):
        return schema
    opened: JsonObject = {}
    for keyword, rule in schema.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(rule, dict):
            opened[keyword] = {name: _opened(each, root) for name, each in rule.items()}
        elif keyword != "maxProperties" and not (keyword in _CLOSING and rule is False):
            opened[keyword] = _opened(rule, root) if keyword in _SCHEMAS else rule
    if isinstance(opened.get("$ref"), str):
        resolve(root, opened["$ref"])  # the allowlist will follow it
    if "oneOf" in opened:
        # Once they are open, several branches may fit where only one did.
        opened["allOf"] = [*opened.get("allOf", ()), {"anyOf": opened.pop("oneOf")}]
    return opened
