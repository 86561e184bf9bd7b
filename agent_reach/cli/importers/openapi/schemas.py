"""A document's schemas as JSON Schema 2020-12, for values that are sent.

Each referenced schema is converted once, and refers to others only by `$ref`, so recursion costs nothing here.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from agent_reach.cli.importers.bundle import Definition
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.cli.importers.openapi.keywords import description_of, is_nullable, is_pattern, plain_keywords
from agent_reach.cli.importers.openapi.source import (
    Source,
    UnresolvedError,
    is_location,
    is_reference,
    items,
    members,
    text,
)
from agent_reach.common.exact_json import Json, JsonObject, as_text

MAX_DEPTH = 20  # schemas within one schema
_MAX_ALTERNATIONS = 3

_ANNOTATIONS = {"description", "title", "summary", "example", "examples", "default", "readOnly", "xml", "deprecated"}
_COLLECTIONS = ("properties", "required", "enum", "allOf", "oneOf", "anyOf", "discriminator", "description")
_UNCHECKED = ("not", "if", "contains", "dependentSchemas", "propertyNames", "$dynamicRef")

Note = Callable[[str], None]


class Schemas:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._definitions: dict[str, Definition] = {}
        self._merged: dict[str, JsonObject] = {}
        self._remarks: dict[str, list[str]] = {}  # made in merging, which each user of that schema must hear
        self._prefix = "#/definitions/" if source.is_swagger else "#/components/schemas/"

    def definition(self, reference: str) -> Definition:
        if reference not in self._definitions:
            notes: list[str] = []
            schema = self._convert_merged(self.merged({"$ref": reference}, notes.append), notes.append, 0)
            self._definitions[reference] = Definition(schema, notes)
        return self._definitions[reference]

    def merged(self, node: Json, note: Note) -> JsonObject:
        """A schema of the document with its `$ref` and `allOf` folded into it. Its members are left as they are."""
        schema = self._with_collections(members(node), note)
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
            about_children = ("oneOf", "anyOf", "discriminator") if is_parent else ()
            result = _combined(result, {key: value for key, value in base.items() if key not in about_children})
        return result

    def _with_collections(self, schema: JsonObject, note: Note) -> JsonObject:
        """Documents in several files also put a `$ref` in place of a schema's map or list."""
        for key in _COLLECTIONS:
            if is_reference(schema.get(key)):
                try:
                    schema = schema | self._source.expanded({key: schema[key]}, key)
                except UnresolvedError as error:
                    note(f"{error}, so {key!r} is left out of a schema")
                    schema = {other: value for other, value in schema.items() if other != key}
        return schema

    def _merged_target(self, reference: str, note: Note) -> JsonObject:
        if reference not in self._merged:
            try:
                if not isinstance(target := self._source.target(reference), dict | bool):
                    raise UnresolvedError(f"{reference} is not a schema")
            except UnresolvedError as error:
                note(f"{error}, so any value is accepted in its place")
                return {}
            self._merged[reference] = {}  # what a schema that includes itself finds
            notes: list[str] = []
            self._merged[reference] = self._with_children(self.merged(target, notes.append), target)
            self._remarks[reference] = notes
        for remark in self._remarks.get(reference, ()):
            note(remark)
        return self._merged[reference]

    def _with_children(self, schema: JsonObject, declared: Json) -> JsonObject:
        """A discriminator need not list the schemas that extend its own: their names are its values."""
        if not (discriminator := _discriminator_of(schema)) or alternatives_of(schema):
            return schema
        mapping = members(discriminator.get("mapping"))
        listed = {text(target).rpartition("/")[2] for target in mapping.values()}
        children = {name: name for name in self._descendants(declared, set()) if name not in listed}
        return schema | {"discriminator": discriminator | {"mapping": children | mapping}}

    def _descendants(self, parent: Json, seen: set[str]) -> Iterator[str]:
        for name, child in self._children.get(id(parent), {}).items():
            if name not in seen:
                seen.add(name)
                yield from (name, *self._descendants(child, seen))

    @cached_property
    def _children(self) -> dict[int, JsonObject]:
        """The named schemas that extend a schema, by that schema's identity."""
        found: dict[int, JsonObject] = {}
        with suppress(UnresolvedError):
            for name, node in self._source.resolve({"$ref": self._prefix[:-1]}).items():
                with suppress(UnresolvedError):
                    child = self._source.target(node["$ref"]) if is_reference(node) else node
                    for base in filter(is_reference, items(members(child).get("allOf"))):
                        found.setdefault(id(self._source.target(base["$ref"])), {})[name] = child
        return found

    def widened(self, schema: JsonObject, note: Note) -> JsonObject:
        """A merged schema that also has the properties of each subtype that its discriminator can name."""
        discriminator = _discriminator_of(schema)
        key, mapping = text(discriminator.get("propertyName")), members(discriminator.get("mapping"))
        if not mapping:
            return schema
        own = members(schema.get("properties"))
        tag = self.merged(own.get(key), note) or {"type": "string"}
        if "enum" not in tag:
            tag = tag | {"description": sentences(f"One of: {', '.join(mapping)}", text(tag.get("description")))}
        if alternatives_of(schema):
            return schema | {"properties": own | {key: tag}}
        options: dict[str, list[Json]] = {}
        kinds: dict[str, list[str]] = {}
        for value, target in mapping.items():
            child = self.merged(
                {"$ref": text(target) if is_location(text(target)) else self._prefix + text(target)}, note
            )
            for name, node in self.writable(child, note)[0].items():
                if name not in own and name != key:
                    kinds.setdefault(name, []).append(value)
                    options[name] = [*(each for each in options.get(name, ()) if each != node), node]
        added = {}
        for name, nodes in options.items():
            said = prose(self.merged(nodes[0], note).get("description"), 160)
            description = sentences(f"Only if {key} is {' or '.join(kinds[name])}.", said)
            added[name] = {"allOf" if len(nodes) == 1 else "anyOf": nodes, "description": description}
        return schema | {"properties": own | {key: tag} | added}

    def field_names(self, schema: JsonObject, note: Note, depth: int = 0) -> set[str]:
        """The properties of a merged schema and of its alternatives."""
        options = [self.merged(each, note) for each in alternatives_of(schema)] if depth < _MAX_ALTERNATIONS else []
        names = (self.field_names(self.widened(each, note), note, depth + 1) for each in options)
        return set(self.writable(schema, note)[0]).union(*names)

    def writable(self, schema: JsonObject, note: Note) -> tuple[JsonObject, list[str]]:
        """The properties of a merged schema that a request may have, and the names of those that it must have."""
        declared = members(schema.get("properties"))
        for branch in (schema.get("then"), schema.get("else"), *members(schema.get("dependentSchemas")).values()):
            conditional = members(self.merged(branch, note).get("properties"))
            declared = declared | {name: node for name, node in conditional.items() if name not in declared}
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
        result = plain_keywords(schema := self.widened(schema, note), note)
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
    return [*items(schema.get("oneOf")), *items(schema.get("anyOf"))]


def _discriminator_of(schema: JsonObject) -> JsonObject:
    """Swagger gives only the property's name."""
    given = schema.get("discriminator")
    return {"propertyName": given} if isinstance(given, str) else members(given)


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
    if alternatives_of(first) and (more := alternatives_of(second)):  # a value may have fields of each
        result |= {"oneOf": [], "anyOf": [*(each for each in alternatives_of(first) if each not in more), *more]}
    if conditions := [each[key] for each in (first, second) for key in ("then", "else") if key in each]:
        result |= {"then": {"allOf": conditions}, "else": {}}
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
