"""The output filter: a result that breaks its schema is withheld, and the allowlist and redaction apply to the rest."""

import jsonschema_rs

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import spell
from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.common.params.schemas import Schema, never_fetch
from agent_reach.common.params.shapes import resolve
from agent_reach.core.params.mapping import renamed_fields
from agent_reach.core.results.allowlist import Allowlist, Declared, Fields
from agent_reach.core.results.redaction import Redaction, finder_of
from agent_reach.templates import ABSENT

_CLOSING = ("additionalProperties", "unevaluatedProperties")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "contains", "allOf", "anyOf", "oneOf", "then", "else", *_CLOSING)
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class OutputFilter:
    """One capability's filter, compiled from its `result` and `output`. Raises `ValueError` for a bad schema."""

    def __init__(self, capability: Capability) -> None:
        spec, output = capability.result, capability.output_schema
        self._is_action = capability.is_action
        self._schema = OutputSchema(output) if output else None
        self._allowlist: Allowlist | None = None
        if spec.fields is not None:
            self._allowlist = Fields(path.keys for path in spec.fields)
        elif output:
            self._allowlist = Declared(output)
        self._redaction = spec.redact and Redaction(
            (path.keys for path in spec.redact.fields),
            (pattern.source for pattern in spec.redact.patterns),
            renamed_fields(capability),
            finder_of(spec.redact.detect),
        )
        self.passes_everything = not (self._allowlist or self._redaction)

    def result(self, value: Json) -> Json:
        """The allowed result. Raises `Failure` with `SCHEMA_UNSAFE`."""
        if self._schema and (drift := self._schema.drift(value)):
            raise self._withheld(drift)
        return self.narrowed(value)

    def narrowed(self, value: Json, *, listed: bool = False) -> Json:
        """Like `result`, for a value of any shape. One that is `listed` has passed an allowlist of its own."""
        allowed = value if listed else self._listed(value)
        if allowed is ABSENT:
            raise self._withheld("it is a single value, where fields were expected")
        return self._redaction.apply(allowed) if self._redaction else allowed

    def failure(self, failure: Failure) -> None:
        """Takes out of an upstream's failure whatever a result would have been denied."""
        self.redact_failure(failure)
        data = self._listed(failure.data)
        failure.data = None if data is ABSENT or data == {} else data

    def redact_failure(self, failure: Failure) -> None:
        if self._redaction:
            quoted = [failure.reply.body if failure.reply else None, failure.data]
            failure.message = self._redaction.scrub(failure.message, quoted)
            failure.suggestion = self._redaction.scrub(failure.suggestion, quoted)
            failure.data = self._redaction.apply(failure.data)

    def scrubbed(self, message: str, source: Json) -> str:
        """A message that may quote `source`, less what redaction hides there."""
        return self._redaction.scrub(message, source) if self._redaction else message

    def _listed(self, value: Json) -> Json:
        return self._allowlist.apply(value) if self._allowlist and value != "" else value

    def _withheld(self, reason: str) -> Failure:
        if self._redaction:
            reason = self._redaction.scrub(reason, None)  # it may name a key
        message = f"reply is withheld, because it does not have the declared shape: {reason}."
        if self._is_action:
            message, suggestion = f"The action took effect. Its {message}", "Do not repeat it. Tell the operator."
        else:
            message, suggestion = f"The {message}", "Calling again will not help. Tell the operator."
        return Failure(Code.SCHEMA_UNSAFE, message, suggestion, effect=Effect.APPLIED)


class OutputSchema:
    """Notices drift: a result that breaks its declared schema. Extra fields are not drift."""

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
