"""An input schema in the form that OpenAI, Anthropic, Gemini and MCP's TypeScript client all take.

Each of them refuses a whole request for one tool that breaks its rules:

- The root is a plain object with `properties`, each of them an object, under names that are legal (see `names`).
- The schema is JSON Schema 2020-12, every array has `items`, and a pattern is one that Python can read (OpenAI).
- Keywords for objects stand only beside that type, and what is required is declared (Gemini).
- An enum holds numbers and text that is not empty, a `$ref` stands alone, and a cycle is never required (Gemini).

A rule that cannot be put in this form is put in words, or left out. Calls are checked against the catalog's own schema.
"""

import functools
import re
import warnings
from collections.abc import Collection, Iterator
from decimal import Decimal

from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.params.names import with_legal_names
from agent_reach.common.params.shapes import all_properties, target_of

_MAPS = ("properties", "patternProperties", "dependentSchemas")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SINGLES = ("items", "contains", "propertyNames", "not", "if", "then", "else")
_REMAINDERS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_NOT_OFFERED = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveRef", "$comment"}
_NOT_OFFERED |= {"$defs", "definitions", "additionalItems", "dependencies", "nullable"}
_NOT_AT_ROOT = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "enum", "const", "dependentSchemas"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_KEYWORDS_OF = {"object": ("properties", "required"), "array": ("items", "prefixItems")}


def offered_schema(schema: JsonObject, hidden: Collection[str] = ()) -> tuple[JsonObject, dict[str, str]]:
    """The schema, and the name under which it offers each parameter. That is never one of the `hidden` names."""
    return with_legal_names(_Offer(schema, hidden).whole(), hidden)


def is_plain(schema: JsonObject) -> bool:
    """Whether all that a schema says of its parameters stands in the schema itself."""
    return _NOT_AT_ROOT.isdisjoint(schema)


class _Offer:
    def __init__(self, root: JsonObject, hidden: Collection[str]) -> None:
        self._root, self._hidden = root, hidden
        self._names: dict[str, str] = {}  # under `$defs`, by reference
        self._waiting: list[str] = []

    def whole(self) -> JsonObject:
        result = self._written(self._flat())
        definitions: JsonObject = {}
        for reference in self._waiting:  # which grows as they are written
            definitions[self._names[reference]] = self._written(target_of(self._root, {"$ref": reference}))
        _make_cycles_optional(definitions)
        return result | ({"$defs": definitions} if definitions else {})

    def _flat(self) -> JsonObject:
        root, always = self._root, list(_always(self._root, self._root, set()))
        is_open = root.get("additionalProperties", False) is not False
        declared = all_properties(root) if is_open else root.get("properties", {})
        required = dict.fromkeys(name for each in always for name in each.get("required", ()))
        flat = _without(root, *_NOT_AT_ROOT) | {
            "type": "object",
            "properties": {name: member for name, member in declared.items() if name not in self._hidden},
            "required": [name for name in required if name not in self._hidden and (is_open or name in declared)],
        }
        return _described(flat, *(_ways(root, each) for each in always))

    def _written(self, schema: Json) -> JsonObject:
        if not isinstance(schema, dict):
            return {} if schema else {"not": {}}
        result = {key: value for key, value in _modern(schema).items() if key not in _NOT_OFFERED}
        result = _with_plain_limits(_with_types(result))
        for key, value in result.items():
            if key in _MAPS:
                result[key] = {name: self._written(member) for name, member in value.items() if member is not False}
            elif key in _LISTS:
                result[key] = [self._written(member) for member in value]
            elif key in _SINGLES or (key in _REMAINDERS and isinstance(value, dict)):
                result[key] = self._written(value)
        if undeclared := [name for name in result.get("required", ()) if name not in result.get("properties", {})]:
            result["properties"] = result.get("properties", {}) | {name: {} for name in undeclared}
        result = _with_plain_enum(result)
        return self._referring(result) if "$ref" in result else result

    def _referring(self, schema: JsonObject) -> JsonObject:
        """Every target moves under `$defs`, since the place that it had may be renamed, or hidden from this agent."""
        if (reference := schema.pop("$ref")) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", reference.rpartition("/")[2].lstrip("#")) or "input"
            self._names[reference] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            self._waiting.append(reference)
        alone = {"$ref": f"#/$defs/{self._names[reference]}"}
        return _also(schema, [alone]) if schema else alone


def _always(root: JsonObject, schema: Json, seen: set[int]) -> Iterator[JsonObject]:
    """The schema, and those that every value of it must meet as well."""
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        for other in [*schema.get("allOf", ()), "$ref" in schema and target_of(root, schema)]:
            yield from _always(root, other, seen)


def _ways(root: JsonObject, schema: JsonObject) -> str:
    """Which parameters each of a schema's alternatives needs."""
    ways = [
        " and ".join(dict.fromkeys(name for each in _always(root, option, set()) for name in each.get("required", ())))
        for option in schema.get("oneOf") or schema.get("anyOf") or ()
    ]
    return f"Give {', or '.join(dict.fromkeys(ways))}." if ways and all(ways) else ""


def _modern(schema: JsonObject) -> JsonObject:
    """With the keywords that earlier drafts spell in another way restated."""
    if isinstance(schema.get("items"), list):
        schema = schema | {"prefixItems": schema["items"], "items": schema.get("additionalItems", {})}
    for inclusive, exclusive in zip(_BOUNDS[:2], _BOUNDS[2:], strict=True):
        if isinstance(schema.get(exclusive), bool):
            schema = dict(schema)
            if schema.pop(exclusive) and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    return schema


def _with_types(schema: JsonObject) -> JsonObject:
    implied = [name for name, keywords in _KEYWORDS_OF.items() if not schema.keys().isdisjoint(keywords)]
    if implied and "type" not in schema:
        schema = {"type": implied[0] if len(implied) == 1 else implied} | schema
    types = schema.get("type", ())
    idle = {keyword for name in implied if name not in types for keyword in _KEYWORDS_OF[name]}
    schema = {key: value for key, value in schema.items() if key not in idle}
    if "array" in types and schema.get("items", False) is False:
        closed = {"maxItems": len(schema.get("prefixItems", ()))} if "items" in schema else {}
        return closed | schema | {"items": {}}
    return schema


def _with_plain_limits(schema: JsonObject) -> JsonObject:
    for bound in _BOUNDS:
        if bound in schema and not -(2**63) <= schema[bound] < 2**63:  # APIs read a schema's integers in 64 bits
            del schema[bound]
    if "patternProperties" in schema and not all(map(_is_common_pattern, schema["patternProperties"])):
        schema = {key: value for key, value in schema.items() if key not in ("patternProperties", *_REMAINDERS)}
    if "pattern" in schema and not _is_common_pattern(schema["pattern"]):
        sentence = f"It must match {schema.pop('pattern')}"
        return _described(schema, sentence)
    return schema


@functools.lru_cache(maxsize=1024)
def _is_common_pattern(pattern: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _with_plain_enum(schema: JsonObject) -> JsonObject:
    values = schema.get("enum", ())
    plain = [value for value in values if type(value) in (str, int, Decimal) and value != ""]
    if len(plain) == len(values):
        return schema
    others: list[JsonObject] = []
    for value in values:
        if value is None or value == "":
            others.append({"type": "null"} if value is None else {"type": "string", "maxLength": 0})
        elif type(value) not in (str, int, Decimal):
            return _described(_without(schema, "enum"), f"One of {preview(values, 400)}.")
    kind = {"type": "string"} if all(isinstance(value, str) for value in plain) else {}
    options, rest = [*([kind | {"enum": plain}] if plain else []), *others], _without(schema, "enum", "type")
    return rest | options[0] if len(options) == 1 else _also(rest, options)


def _also(schema: JsonObject, options: list[JsonObject]) -> JsonObject:
    """The schema, for values that also meet one of the options."""
    if "anyOf" in schema:
        return schema | {"allOf": [*schema.get("allOf", ()), {"anyOf": options}]}
    return {"anyOf": options} | schema


def _make_cycles_optional(definitions: JsonObject) -> None:
    """A property is not required if it leads back to the definition that holds it, by required properties alone."""
    for name, definition in definitions.items():
        for holder in list(_needed(definition)):
            for key in holder.get("required", ()):
                if _leads_to(name, holder["properties"][key], definitions):
                    holder["required"] = [each for each in holder["required"] if each != key]


def _leads_to(name: str, start: JsonObject, definitions: JsonObject) -> bool:
    reached, waiting = set[str](), [start]
    while waiting and name not in reached:
        found = {each["$ref"].rpartition("/")[2] for each in _needed(waiting.pop()) if "$ref" in each}
        waiting += (definitions[each] for each in found - reached)
        reached |= found
    return name in reached


def _needed(schema: JsonObject) -> Iterator[JsonObject]:
    """The schema, and each one inside it that is not under an optional property."""
    yield schema
    inside = [schema["properties"][name] for name in schema.get("required", ())]
    inside += (member for key in _LISTS for member in schema.get(key, ()))
    for member in (*inside, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(member, dict):
            yield from _needed(member)


def _described(schema: JsonObject, *sentences: str) -> JsonObject:
    description = " ".join(filter(None, [schema.get("description"), *sentences]))
    return schema | ({"description": description} if description else {})


def _without(schema: JsonObject, *keywords: str) -> JsonObject:
    return {key: value for key, value in schema.items() if key not in keywords}
