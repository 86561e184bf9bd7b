"""The rules by which model APIs refuse a tool, written apart from the code that keeps them.

OpenAI's and Anthropic's are those that their APIs state when they refuse a tool that is not strict. Gemini's are from
the reference of `FunctionDeclaration` and of its JSON Schema support, and from its API's refusals.
"""

import re

from jsonschema import Draft202012Validator

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER)


def broken_rules(schema, name="tool"):
    broken = [f"OpenAI, Anthropic: {error.message[:100]}" for error in _META.iter_errors(schema)]
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        broken.append(f"all: the tool's name {name}")
    if schema.get("type") != "object" or "properties" not in schema:
        broken.append("all: the root is not an object with properties")
    broken += [f"OpenAI, Anthropic: {key} at the root" for key in schema.keys() & {"oneOf", "anyOf", "allOf"}]
    broken += [f"OpenAI: {key} at the root" for key in schema.keys() & {"enum", "not", "$ref"}]
    for key, member in schema.get("properties", {}).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", key):
            broken.append(f"Gemini, and perhaps Anthropic: the parameter's name {key}")
        if not isinstance(member, dict):
            broken.append(f"MCP: the schema of {key} is not an object")
    return broken + [rule for each in _schemas_in(schema) for rule in _broken_in(each, schema.get("$defs", {}))]


def _broken_in(schema, definitions):
    if "array" in schema.get("type", ()) and not isinstance(schema.get("items"), dict):
        yield "OpenAI, Gemini: an array without items"
    if schema.keys() & {"properties", "required"} and "object" not in schema.get("type", ()):
        yield "Gemini: properties of what is not an object"
    if set(schema.get("required", ())) - set(schema.get("properties", ())):
        yield "Gemini: a required property is not declared"
    if any(value in ("", None) or isinstance(value, bool | list | dict) for value in schema.get("enum", ())):
        yield "Gemini: an enum of more than numbers and text"
    if "$ref" in schema:
        if any(not key.startswith("$") for key in schema):
            yield "Gemini: keywords beside $ref"
        if (name := schema["$ref"].removeprefix("#/$defs/")) not in definitions:
            yield "all: a $ref that is not into $defs"
        elif _requires(definitions[name], name, definitions, set()):
            yield "Gemini: a cycle of required properties"


def _requires(schema, name, definitions, seen):
    for each in _schemas_in(schema, only_required=True):
        if (other := each.get("$ref", "").removeprefix("#/$defs/")) in definitions and other not in seen:
            seen.add(other)
            if other == name or _requires(definitions[other], name, definitions, seen):
                return True
    return False


def _schemas_in(schema, only_required=False):
    if isinstance(schema, dict):
        yield schema
        properties = schema.get("properties", {})
        inside = [each for key, each in properties.items() if not only_required or key in schema.get("required", ())]
        inside += [each for key in ("allOf", "anyOf", "oneOf", "prefixItems") for each in schema.get(key, ())]
        inside += [schema.get("items"), schema.get("additionalProperties"), *schema.get("$defs", {}).values()]
        for each in inside:
            yield from _schemas_in(each, only_required)
