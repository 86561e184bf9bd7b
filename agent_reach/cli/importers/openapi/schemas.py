"""A document's schemas as JSON Schema 2020-12, for values that are sent.

Each referenced schema is converted once, and refers to others only by `$ref`, so recursion costs nothing here.
"""

from collections.abc import Callable

from agent_reach.cli.importers.bundle import Definition
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.cli.importers.openapi.keywords import description_of, is_nullable, is_pattern, plain_keywords
from agent_reach.cli.importers.openapi.source import Source, UnresolvedError, items, members
from agent_reach.common.exact_json import Json, JsonObject, as_text

MAX_DEPTH = 20  # schemas within one schema

_ANNOTATIONS = {"description", "title", "summary", "example", "examples", "default", "readOnly", "xml", "deprecated"}
_UNCHECKED = ("not", "if", "contains", "dependentSchemas", "propertyNames", "$dynamicRef")

Note = Callable[[str], None]


class Schemas:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._definitions: dict[str, Definition] = {}
        self._merged: dict[str, JsonObject] = {}

    def definition(self, reference: str) -> Definition:
        if reference not in self._definitions:
            notes: list[str] = []
            schema = self._convert_merged(self.merged({"$ref": reference}, notes.append), notes.append, 0)
            self._definitions[reference] = Definition(schema, notes)
        return self._definitions[reference]

    def merged(self, node: Json, note: Note) -> JsonObject:
        """A schema of the document with its `$ref` and `allOf` folded into it. Its members are left as they are."""
        schema = members(node)
        bases = [self.merged(base, note) for base in items(schema.get("allOf"))]
        if isinstance(reference := schema.get("$ref"), str):
            bases.insert(0, self._merged_target(reference, note))
        if not bases:
            return schema
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        result: JsonObject = {}
        for base in [*bases, own]:
            # A parent that lists its children is inherited without that list.
            is_parent = "discriminator" in base and base is not own and (len(bases) > 1 or "properties" in own)
            result = _combined(result, {k: v for k, v in base.items() if not (is_parent and k in ("oneOf", "anyOf"))})
        return result

    def _merged_target(self, reference: str, note: Note) -> JsonObject:
        if reference not in self._merged:
            try:
                target = self._source.target(reference)
            except UnresolvedError as error:
                note(f"{error}, so any value is accepted in its place")
                return {}
            self._merged[reference] = {}  # what a schema that includes itself finds
            self._merged[reference] = self.merged(target, note)
        return self._merged[reference]

    def writable(self, schema: JsonObject, note: Note) -> tuple[JsonObject, list[str]]:
        """The properties of a merged schema that a request may have, and the names of those that it must have."""
        declared = members(schema.get("properties"))
        read_only = {name for name, node in declared.items() if self.merged(node, note).get("readOnly") is True}
        required = [as_text(name) for name in items(schema.get("required"))]
        required += [name for name, node in declared.items() if members(node).get("required") is True]
        properties = {name: node for name, node in declared.items() if name not in read_only}
        return properties, [name for name in dict.fromkeys(required) if name not in read_only]

    def convert(self, node: Json, note: Note, depth: int = 0) -> JsonObject:
        schema = members(node)
        if not (reference := reference_of(schema)):
            return self._convert_merged(self.merged(schema, note), note, depth)
        converted: JsonObject = {"$ref": reference}
        if is_nullable(schema):
            converted = {"anyOf": [converted, {"type": "null"}]}
        return converted | ({"description": description} if (description := description_of(schema)) else {})

    def _convert_merged(self, schema: JsonObject, note: Note, depth: int) -> JsonObject:
        if isinstance(schema.get("items"), dict) and not any(isinstance(v, list) for v in items(schema.get("enum"))):
            schema = _with_enum_on_items(schema)
        result = plain_keywords(schema, note)
        if depth >= MAX_DEPTH:
            note(f"values nested more than {MAX_DEPTH} deep are not checked")
            return result
        for keyword in _UNCHECKED:
            if keyword in schema:
                note(f"the keyword {keyword!r} is left to the server to check")

        def convert(node: Json) -> JsonObject:
            return self.convert(node, note, depth + 1)

        if positions := items(schema.get("prefixItems")) or items(schema.get("items")):
            result["prefixItems"] = [convert(each) for each in positions]
        if isinstance(schema.get("items"), dict):
            result["items"] = convert(schema["items"])
        result |= self._object_keywords(schema, note, convert)
        # Alternatives in real documents overlap, and `oneOf` would refuse a value that fits two.
        if alternatives := alternatives_of(schema):
            result = _with_alternatives(result, schema, alternatives, convert)
        return result

    def _object_keywords(self, schema: JsonObject, note: Note, convert: Callable[[Json], JsonObject]) -> JsonObject:
        properties, required = self.writable(schema, note)
        patterns = members(schema.get("patternProperties"))
        result: JsonObject = {
            "properties": {name: convert(node) for name, node in properties.items()},
            "required": required,
            "patternProperties": {key: convert(node) for key, node in patterns.items() if is_pattern(key)},
            "additionalProperties": convert(others) if (others := members(schema.get("additionalProperties"))) else {},
        }
        closed = schema.get("additionalProperties") is False and not alternatives_of(schema)
        return {key: value for key, value in result.items() if value} | (
            {"additionalProperties": False} if closed else {}
        )


def alternatives_of(schema: JsonObject) -> list[Json]:
    return items(schema.get("oneOf")) or items(schema.get("anyOf"))


def reference_of(schema: JsonObject) -> str | None:
    """What a schema refers to, if it adds no rule of its own. OpenAPI 3.0 wraps a described reference in `allOf`."""
    if any(
        key not in _ANNOTATIONS and key not in ("$ref", "allOf", "nullable") and not key.startswith("x-")
        for key in schema
    ):
        return None
    bases = items(schema.get("allOf"))
    if len(bases) == 1 and "$ref" not in schema:
        return reference_of(members(bases[0]))
    return reference if isinstance(reference := schema.get("$ref"), str) and not bases else None


def _combined(first: JsonObject, second: JsonObject) -> JsonObject:
    """Two schemas that both apply. Where they set the same rule, the second, being the more specific, holds."""
    result = first | second
    ours, theirs = members(first.get("properties")), members(second.get("properties"))
    if ours and theirs:
        both = {
            name: {"allOf": [ours[name], theirs[name]]} for name in ours if ours[name] != theirs.get(name, ours[name])
        }
        result["properties"] = ours | theirs | both
    if required := [*items(first.get("required")), *items(second.get("required"))]:
        result["required"] = list(dict.fromkeys(map(as_text, required)))
    return result


def _with_enum_on_items(schema: JsonObject) -> JsonObject:
    """Generators often put an array's `enum` beside its `items`, where no array could satisfy it."""
    if not items(schema.get("enum")):
        return schema
    return schema | {"enum": [], "items": schema["items"] | {"enum": schema["enum"]}}


def _with_alternatives(
    result: JsonObject, schema: JsonObject, alternatives: list[Json], convert: Callable[[Json], JsonObject]
) -> JsonObject:
    if not all("const" in members(each) for each in alternatives):
        return result | {"anyOf": [*map(convert, alternatives), *([{"type": "null"}] if is_nullable(schema) else [])]}
    # OpenAPI 3.1's way of naming the values of an enum, which is far longer than the enum.
    values = [each["const"] for each in alternatives] + ([None] if is_nullable(schema) else [])
    chosen = [each for each in alternatives if each["const"] in result.get("enum", values) and "title" in each]
    names = ", ".join(
        f"{each['const']}: {prose(each['title'], 60)}" for each in chosen if not isinstance(each["const"], str)
    )
    description = sentences(result.get("description", ""), names)
    return {"enum": values} | result | ({"description": description} if description else {})
