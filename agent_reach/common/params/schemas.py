"""JSON Schemas from the catalog, and their verdicts in words that a model can act on."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import NoReturn

import jsonschema_rs

from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.params.secrets import SecretParams
from agent_reach.common.problems import mistake

MAX_COMPLAINTS = 12

_EXPECTATIONS = {
    "const": "exactly {}",
    "enum": "one of {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "pattern": "text that matches {}",
}


class Schema:
    """Raises `CatalogError` for a schema that is not valid. A `$ref` is never fetched."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        try:
            self._compile()
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = getattr(error, "message", str(error))
            raise mistake(f"Not a valid JSON Schema: {reason}.", *getattr(error, "instance_path", ())) from None

    @cached_property
    def accepts(self) -> Callable[[Json], bool]:
        return self._validator.is_valid

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        """Kept only from the first use: it is large, and most of a large catalog is never called."""
        return self._compile()

    def _compile(self) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(self._schema, retriever=never_fetch)

    def complaints(self, value: Json, secrets: SecretParams, *within: str) -> list[str]:
        """For each mistake in `value`: the field, what was expected and what came."""
        errors = self._validator.iter_errors(value)
        complaints = (text for error in errors for text in self._describe(error, secrets, within))
        return list(islice(complaints, MAX_COMPLAINTS))

    def _describe(
        self, error: jsonschema_rs.ValidationError, secrets: SecretParams, within: tuple[str, ...]
    ) -> Iterator[str]:
        path = [*within, *error.instance_path]
        keyword, details = error.kind.name, error.kind.as_dict()
        rule = self._at(error.schema_path[:-1])
        if keyword == "required":
            wanted = describe(rule.get("properties", {}).get(details["property"], {}))
            yield f"{_field([*path, details['property']])}: expected {wanted}, but it is missing"
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            yield from (f"{_field([*path, name])}: not a known field" for name in details["unexpected"])
        else:
            came = secrets.quoted(path, error.instance)
            yield f"{_field(path)}: expected {_expectation(keyword, rule)}, got {came}"

    def _at(self, path: list[str | int]) -> JsonObject:
        schema: Json = self._schema
        try:
            for key in path:
                schema = schema[int(key) if isinstance(schema, list) else str(key)]
        except (LookupError, TypeError, ValueError):
            return {}  # inside a resource with an `$id` of its own
        return schema if isinstance(schema, dict) else {}


def never_fetch(uri: str) -> NoReturn:
    """In place of `offline=True`, which the version of jsonschema-rs that LangGraph's server pins does not take."""
    raise LookupError("a $ref is never fetched")


def describe(schema: Json) -> str:
    """What a schema takes, in a few words."""
    if not isinstance(schema, dict):
        return "a value"
    if "enum" in schema:
        return f"one of {preview(schema['enum'], 400)}"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(describe, options)))
    types = schema.get("type", "a value")
    text = types if isinstance(types, str) else " or ".join(types)
    return f"{text} with {', '.join(schema['required'])}" if schema.get("required") else text


def _expectation(keyword: str, rule: JsonObject) -> str:
    if keyword not in rule:
        return "something that the schema allows here"
    if keyword in _EXPECTATIONS:
        return _EXPECTATIONS[keyword].format(preview(rule[keyword], 400))
    if keyword == "type":
        return describe(rule)
    return f"a value that meets {preview({keyword: rule[keyword]}, 400)}"


def _field(path: list[str | int]) -> str:
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:60]}" for key in path)
    return text.removeprefix(".") or "the parameters"
