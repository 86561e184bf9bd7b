"""What grants demand of one call: its context, and the values of its parameters."""

import contextlib
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from agent_reach.catalog.model import Capability, Grant
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.common.params.schemas import Schema, describe
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.params.files import marked_input, offering_files
from agent_reach.core.params.intake import hinted_parameters
from agent_reach.core.params.offered import offered_schema

_KEYWORDS_BY_TYPE = {
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"minLength", "maxLength", "pattern"},
    "array": {"items", "prefixItems", "contains", "minContains", "maxContains", "minItems", "maxItems", "uniqueItems"},
    "object": {
        *("properties", "patternProperties", "additionalProperties", "propertyNames"),
        *("required", "dependentRequired", "dependentSchemas", "minProperties", "maxProperties"),
    },
}
KEYWORDS = frozenset(
    {"type", "enum", "const", "not", "allOf", "anyOf", "oneOf", "if", "then", "else"}
    | {"$ref", "$defs", "$comment", "title", "description", "examples"}
).union(*_KEYWORDS_BY_TYPE.values())


def typed_rule(rule: JsonObject) -> JsonObject:
    """Adds the type that a rule implies. JSON Schema alone would let the text "9999" past `{maximum: 100}`."""
    implied = [name for name, keywords in _KEYWORDS_BY_TYPE.items() if keywords & rule.keys()]
    return {"type": implied, **rule} if implied else rule


class ValuePolicy:
    def __init__(self, capability: Capability, grants: tuple[Grant, ...]) -> None:
        self._capability = capability
        self._bindings = [
            (name, source.removeprefix("context.")) for grant in grants for name, source in grant.bind.items()
        ]
        self._constraints = [
            (name, rule, Schema(typed_rule(rule))) for grant in grants for name, rule in grant.params.items()
        ]
        self.context_keys = sorted(
            {key for grant in grants for key in grant.require_context} | {key for _, key in self._bindings}
        )
        self.bound = tuple(dict(self._bindings))

    def bind(self, params: JsonObject, context: Mapping[str, str]) -> JsonObject:
        """The parameters, with the bound ones taken from the context."""
        for key in self.context_keys:
            if not context.get(key):
                raise missing_context(key)
        for name, key in self._bindings:
            if name in params and exact_json.as_text(params[name]) != context[key]:
                message = f"{name} is set for you, and cannot be chosen."
                raise Failure(Code.NOT_ALLOWED, message, f"Call again without {name}.")
            params = {**params, name: _typed(context[key], self._capability.parameters.get(name))}
        return params

    def check(self, params: JsonObject, secrets: SecretParams) -> None:
        """Raises `Failure` unless the values that will be sent meet every grant's constraints."""
        complaints = []
        for name, rule, schema in self._constraints:
            if params.get(name) is None:
                complaints.append(f"{name}: expected {describe(rule)}, but it is missing")
            elif not schema.accepts(params[name]):
                complaints += schema.complaints(params[name], secrets, name)
        if complaints:
            message = f"This agent may not use these values. {'. '.join(complaints)}."
            raise Failure(Code.NOT_ALLOWED, message, "Use allowed values, or ask a person to do it.")

    def link_check(self, url: Json) -> Callable[[str], bool] | None:
        """What the grants demand of the parameter that is a request's whole `url`, if anything."""
        schemas = [schema for name, _, schema in self._constraints if url == f"{{{name}}}"]
        return (lambda link: all(schema.accepts(link) for schema in schemas)) if schemas else None

    def visible_schema(self) -> JsonObject:
        """The capability's parameters as a model should see them: with the constraints, and without the bound ones."""
        schema = marked_input(self._capability)
        properties = hinted_parameters(replace(self._capability, input=schema))
        for name, rule, _ in self._constraints:
            properties[name] = _both(properties.get(name, {}), rule)
        constrained = [name for name, _, _ in self._constraints if "default" not in properties[name]]
        required = [*schema.get("required", ()), *constrained]
        whole = {"additionalProperties": False, **schema, "properties": properties, "required": required}
        return offered_schema(whole if schema is self._capability.input else offering_files(whole), self.bound)[0]


def missing_context(key: str) -> Failure:
    message = f"This call must say on whose behalf it is made: context.{key} is not set."
    return Failure(Code.NOT_ALLOWED, message, f"The agent's code must set {key} in the call's context.")


def _typed(text: str, schema: Json) -> Json:
    """Context values are text. One that is bound to a number becomes that number, if it is spelled as one."""
    types = schema.get("type", "string") if isinstance(schema, dict) else "string"
    if "string" not in types:
        with contextlib.suppress(ValueError):
            if not isinstance(value := exact_json.loads(text), (dict, list)) and value is not None:
                return value
    return text


def _both(schema: Json, rule: JsonObject) -> JsonObject:
    if not isinstance(schema, dict):
        return rule
    if "enum" in schema and "enum" in rule:
        rule = {**rule, "enum": [value for value in rule["enum"] if value in schema["enum"]]}
    if any(key != "enum" and schema.get(key, value) != value for key, value in rule.items()):
        return {**schema, "allOf": [*schema.get("allOf", ()), rule]}
    return {**schema, **rule}
