"""Makes a call's parameters from the schema that a model is offered, knowing nothing else of the operation."""

import functools
import math
import re

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st

MAX_OPTIONAL_DEPTH = 3
BY_FORMAT = {
    "date-time": "2024-07-01T09:30:00Z",
    "date": "2024-07-01",
    "uri": "https://example.com/a",
    "email": "ann@example.com",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
AWKWARD = "a b&c=订"


def params_for(schema, *, with_optional):
    """With optional properties to some depth, or with only those that are required."""
    return _value(schema, schema, MAX_OPTIONAL_DEPTH if with_optional else 0)


def _value(schema, root, depth, nth=0):
    """`nth` tells the items of an array apart."""
    if "$ref" in schema:
        return _value(root["$defs"][schema["$ref"].rpartition("/")[2]], root, depth, nth)
    if '{"text"' in schema.get("description", ""):  # as a file parameter says that it may be given
        return {"text": AWKWARD}
    if options := schema.get("anyOf") or schema.get("oneOf"):
        option = next((each for each in options if each.get("type") != "null"), options[0])
        if "$ref" in option:
            option = root["$defs"][option["$ref"].rpartition("/")[2]]
        return _value(_both({k: v for k, v in schema.items() if k not in ("anyOf", "oneOf")}, option), root, depth, nth)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][nth % len(schema["enum"])]
    types = schema.get("type", "string")
    match next((each for each in ([types] if isinstance(types, str) else types) if each != "null"), "null"):
        case "object":
            properties = schema.get("properties", {})
            names = list(properties) if depth > 0 else schema.get("required", [])
            value = {name: _value(properties[name], root, depth - 1) for name in names}
            if isinstance(others := schema.get("additionalProperties"), dict) and depth > 0:
                value["key"] = _value(others, root, depth - 1)
            return value
        case "array":
            count = min(max(schema.get("minItems", 0), 1), schema.get("maxItems", 1_000))
            return [_value(schema["items"], root, depth, position) for position in range(count)]
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(max(least, 1) + nth, schema.get("maximum", math.inf))
        case "string":
            return _text(schema, nth)
        case "boolean":
            return True
    return None


def _both(schema, option):
    both = schema | option | {"required": [*schema.get("required", ()), *option.get("required", ())]}
    ours, theirs = schema.get("properties", {}), option.get("properties", {})
    return both | {"properties": ours | {name: ours.get(name, {}) | each for name, each in theirs.items()}}


def _text(schema, nth):
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength", 1_000)
    if "pattern" in schema:
        return _matching(schema["pattern"], max(shortest, 1) + nth, longest)
    return BY_FORMAT.get(schema.get("format")) or f"{nth}{AWKWARD}".ljust(shortest, "x")[:longest]


@functools.cache
def _matching(pattern, shortest, longest):
    texts = st.from_regex(re.compile(pattern, re.ASCII), fullmatch=True, alphabet=st.characters(min_codepoint=33))
    quick = settings(database=None, derandomize=True, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    return find(texts, lambda text: shortest <= len(text) <= longest and text.isascii(), settings=quick)
