"""The keywords of one schema that hold no other schema, restated in JSON Schema 2020-12.

Where a document is ambiguous the result errs on the lax side: the server still judges a request, but a schema that is
too strict would make a good one impossible.
"""

import contextlib
import functools
from collections.abc import Callable

import jsonschema_rs

from agent_reach.catalog.expressions import is_number
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.cli.importers.openapi.source import items, text
from agent_reach.common.exact_json import Json, JsonObject, as_text, loads, preview

DESCRIPTION_LENGTH = 240

_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "object", "array", "null")} | {
    "file": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_PLAIN_FORMATS = ("int32", "int64", "float", "double", "binary")


def is_binary(schema: JsonObject) -> bool:
    return (
        schema.get("type") == "file"
        or "binary" in (schema.get("format"), schema.get("contentEncoding"))
        or ("contentMediaType" in schema and not {"contentEncoding", "type"} & schema.keys())
    )


def is_nullable(schema: JsonObject) -> bool:
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def description_of(schema: JsonObject) -> str:
    """A default is only described. In a catalog it would be sent, and overwrite what a PATCH meant to leave alone."""
    default, example = schema.get("default"), schema.get("example")
    return sentences(
        prose(schema.get("description"), DESCRIPTION_LENGTH),
        f"Default: {preview(default)}." if default not in (None, "", [], {}) else "",
        f"Example: {preview(example)}." if example and isinstance(example, str) and "enum" not in schema else "",
    )


def plain_keywords(schema: JsonObject, note: Callable[[str], None]) -> JsonObject:
    schema = schema | {key: _as_number(schema[key]) for key in (*_COUNTS, *_BOUNDS) if key in schema}
    types = _types(schema, note)
    result: JsonObject = {"type": types[0] if len(types) == 1 else types} if types else {}
    if description := description_of(schema):
        result["description"] = description
    if values := _values(schema, types):
        result["enum"] = values
    if is_binary(schema):
        return result | {"contentEncoding": "base64"}
    if isinstance(name := schema.get("format"), str) and name and name not in _PLAIN_FORMATS:
        result["format"] = name
    if pattern := text(schema.get("pattern")):
        if is_pattern(pattern):
            result["pattern"] = pattern
        else:
            note(f"the pattern {pattern!r} is not a valid regular expression, so it is not checked")
    result |= {key: schema[key] for key in _COUNTS if type(schema.get(key)) is int and 0 <= schema[key] < 2**63}
    result |= {key: True for key in ("uniqueItems", "deprecated") if schema.get(key) is True}
    return result | _bounds(schema)


def _as_number(value: Json) -> Json:
    """Some generators put a limit in quotes."""
    with contextlib.suppress(ValueError):
        return loads(value) if isinstance(value, str) else value
    return value


@functools.cache
def is_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:
        return False
    return True


def _types(schema: JsonObject, note: Callable[[str], None]) -> list[str]:
    given = schema.get("type")
    names = [as_text(name).lower() for name in items(given) or ([given] if given else [])]
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string") is True:
        names = ["integer", "string"]
    if unknown := [name for name in names if name not in _TYPES]:
        note(f"the type {unknown[0]!r} is not known, so any value is accepted for it")
        return []
    return list(
        dict.fromkeys([*(_TYPES[name] for name in names), *(["null"] if names and is_nullable(schema) else [])])
    )


def _values(schema: JsonObject, types: list[str]) -> list[Json]:
    values = [schema["const"]] if "const" in schema else items(schema.get("enum"))
    if set(types) - {"null"} == {"string"}:  # YAML reads an unquoted `1` or `true` as something else
        values = [value if value is None else as_text(value) for value in values]
    return [*values, None] if values and is_nullable(schema) and None not in values else values


def _bounds(schema: JsonObject) -> JsonObject:
    bounds = {}
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if is_number(schema.get(inclusive)):
            bounds[exclusive if schema.get(exclusive) is True else inclusive] = schema[inclusive]
        if is_number(schema.get(exclusive)):
            bounds[exclusive] = schema[exclusive]
    if is_number(step := schema.get("multipleOf", 0)) and step > 0:
        bounds["multipleOf"] = step
    return bounds
