"""An operation's variables as a capability's parameters, and GraphQL's input types as JSON Schemas."""

import re
from collections.abc import Mapping
from typing import Any

import graphql
from graphql import GraphQLArgument, GraphQLInputField, GraphQLInputObjectType, GraphQLSchema, Undefined

from agent_reach.cli.importers.bundle import Definition, Note, bundled
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.names import with_legal_names

FIELD_DESCRIPTION_LENGTH = 200

Input = GraphQLArgument | GraphQLInputField

_BUILT_IN = {"String": "string", "ID": "string", "Int": "integer", "Float": "number", "Boolean": "boolean"}
# A schema does not say how a custom scalar is spelled, but the usual names do.
_CUSTOM = {
    r"big_?int|long|u?int(8|64)|unsignedint64|(big_?)?decimal|bigfloat|numeric|money": ["string", "number"],
    r"(small|positive|nonnegative)int|int[24]|float[48]": "number",
    r"(iso8601|aws|timeless)?(date|time|datetime)|timestamptz|timetz": "string",
    r"ur[il]|uuid|html|cursor|citext|email(address)?": "string",
}


def is_required(value: Input) -> bool:
    return graphql.is_non_null_type(value.type) and not _default_of(value)


def takes_upload(kind: Any) -> bool:
    """An `Upload` travels outside the operation, in a multipart request."""
    return bool(graphql.get_named_type(kind).name == "Upload")


def needs_upload(value: Input) -> bool:
    return is_required(value) and any(
        takes_upload(each.type) and is_required(each) for each in (value, *_fields_of(value).values())
    )


def _fields_of(value: Input) -> dict[str, Input]:
    return getattr(graphql.get_named_type(value.type), "fields", {})


def _default_of(value: Input) -> str:
    """As it is written in GraphQL. graphql-core 3.2 keeps only the value, and 3.3 only the literal."""
    if literal := getattr(getattr(value, "default", None), "literal", None):
        return graphql.print_ast(literal)
    return "" if value.default_value is Undefined else graphql.pyutils.inspect(value.default_value)


class InputSchemas:
    """Null is a value in GraphQL: it empties a field, and to drop it from a filter would widen the filter.

    So only a query's own arguments are left to the usual cleaning, which takes null for no value.
    """

    def __init__(self, schema: GraphQLSchema) -> None:
        self._schema = schema
        self._definitions: dict[str, Definition] = {}

    def definition(self, reference: str) -> Definition:
        if reference not in self._definitions:
            kind: Any = self._schema.type_map[reference]
            notes: list[str] = []
            if graphql.is_enum_type(kind):
                schema: JsonObject = {"type": "string", "enum": list(kind.values)}
            else:
                schema = self._object(kind.fields, notes.append, keeps_null=True)
                schema |= {"type": ["object", "null"], "additionalProperties": False}
                schema |= {"description": "Give exactly one field."} if _is_one_of(kind) else {}
            self._definitions[reference] = Definition(schema, notes)
        return self._definitions[reference]

    def parameters(
        self, variables: Mapping[str, Input], defaults: JsonObject, note: Note, *, is_mutation: bool
    ) -> tuple[JsonObject, JsonObject]:
        """A capability's `input`, and its request's `variables`.

        The fields of the usual single input object become parameters, which a model fills and a grant constrains
        more easily.
        """
        whole = _single_input(variables)
        inner: dict[str, Input] = _fields_of(variables[whole]) if whole else {}
        fields = {name: each for name, each in variables.items() if name != whole} | inner
        schema = self._object(fields, note, keeps_null=is_mutation)
        for name, default in defaults.items():
            schema["properties"][name] = schema["properties"][name] | {"default": default}
        if required := [name for name in schema.pop("required", ()) if name not in defaults]:
            schema["required"] = required
        schema, names = with_legal_names(bundled(schema, self, note))
        sent: JsonObject = {name: f"{{{legal}}}" for name, legal in names.items() if name not in inner}
        if whole:
            sent[whole] = {name: f"{{{legal}}}" for name, legal in names.items() if name in inner}
        return (schema if names else {}), sent

    def _object(self, fields: Mapping[str, Input], note: Note, *, keeps_null: bool) -> JsonObject:
        properties, required = {}, []
        for name, field in fields.items():
            if takes_upload(field.type):
                note(f"its input {name} is left out, because an Upload cannot be sent")
            elif name == "clientMutationId" and not is_required(field):
                note("its clientMutationId is left out, which a server only echoes")
            else:
                properties[name] = self._field(field, keeps_null)
                required += [name] if is_required(field) else []
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def _field(self, field: Input, keeps_null: bool) -> JsonObject:
        schema, default = self._type(field.type), _default_of(field)
        if keeps_null and not graphql.is_non_null_type(field.type):
            if "$ref" in schema:
                schema = {"anyOf": [schema, {"type": "null"}]} if graphql.is_leaf_type(field.type) else schema
            elif kinds := schema.get("type"):
                schema = schema | {"type": [*([kinds] if isinstance(kinds, str) else kinds), "null"]}
            else:
                schema = schema | {"type": ["string", "number", "boolean", "object", "array", "null"]}
        description = sentences(
            "" if field.deprecation_reason is None else "Deprecated.",
            prose(field.description, FIELD_DESCRIPTION_LENGTH),
            schema.get("description", ""),
            f"Default: {prose(default, 80)}." if default not in ("", "null", "None") else "",
        )
        return schema | ({"description": description} if description else {})

    def _type(self, kind: Any) -> JsonObject:
        kind = graphql.get_nullable_type(kind)
        if graphql.is_list_type(kind):
            return {"type": "array", "items": self._type(kind.of_type)}
        if not graphql.is_scalar_type(kind):
            return {"$ref": kind.name}
        if kind.name in _BUILT_IN:
            return {"type": _BUILT_IN[kind.name]}
        known = next((types for names, types in _CUSTOM.items() if re.fullmatch(names, kind.name, re.I)), None)
        return ({"type": known} if known else {}) | {"description": prose(kind.description, 120) or f"A {kind.name}."}


def _is_one_of(kind: GraphQLInputObjectType) -> bool:
    return getattr(kind, "is_one_of", False)


def _single_input(variables: Mapping[str, Input]) -> str | None:
    for name, variable in variables.items():
        kind = graphql.get_nullable_type(variable.type)
        if isinstance(kind, GraphQLInputObjectType) and is_required(variable) and not _is_one_of(kind):
            is_usual = name in ("input", "data") or (len(variables) == 1 and name not in ("where", "filter"))
            if is_usual and not kind.fields.keys() & variables.keys() - {name} and name not in kind.fields:
                return name
    return None
