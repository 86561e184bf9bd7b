"""Protobuf messages as JSON Schemas, for the values that the gRPC connector takes."""

import re
from collections.abc import Iterable
from typing import Any

from google.api import field_behavior_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, ServiceDescriptorProto

from agent_reach.cli.importers.bundle import Definition
from agent_reach.cli.importers.draft import prose, sentences
from agent_reach.cli.importers.grpc.source import full_name, messages_in
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.grpc.messages import ANY, FIELD_MASK, VALUE, is_list, is_map, is_wrapper

FIELD_DESCRIPTION_LENGTH = 300

_WELL_KNOWN: dict[str, JsonObject] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "description": "Seconds, such as 1.5s."},
    FIELD_MASK: {"type": "string", "description": "Field names, joined by commas."},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array", "items": {}},
    VALUE: {},
    ANY: {"type": "object", "properties": {"@type": {"type": "string"}}, "required": ["@type"]},
}
_VERBATIM = {"type": "string", "contentEncoding": "8bit"}  # which no name or description turns into a file parameter
_ENCODED = {"base64": _VERBATIM, "file": {"type": "string", "contentEncoding": "base64"}}
_BYTES = {"anyOf": [_VERBATIM, {"type": "object", "properties": _ENCODED}]}
_LONG = {"type": ["integer", "string"]}
_SCALARS: dict[int, JsonObject] = {
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.CPPTYPE_INT64: _LONG,
    FieldDescriptor.CPPTYPE_UINT64: _LONG | {"minimum": 0},
}


def comments_in(files: Iterable[FileDescriptorProto]) -> dict[str, str]:
    """The comment of each field and method, by its full name."""
    comments: dict[str, str] = {}
    for file in files:
        found = {tuple(at.path): at.leading_comments or at.trailing_comments for at in file.source_code_info.location}
        places = {
            f"{name}.{field.name}": (*path, DescriptorProto.FIELD_FIELD_NUMBER, position)
            for name, path, message in messages_in(file)
            for position, field in enumerate(message.field)
        }
        for number, service in enumerate(file.service):
            path = (file.SERVICE_FIELD_NUMBER, number, ServiceDescriptorProto.METHOD_FIELD_NUMBER)
            name = full_name(file.package, service.name)
            places |= {f"{name}.{each.name}": (*path, position) for position, each in enumerate(service.method)}
        comments |= {name: re.sub(r"(?m)^\s*[*/]+ ?", "", found.get(path, "")) for name, path in places.items()}
    return comments


class MessageSchemas:
    def __init__(self, pool: Any, comments: dict[str, str]) -> None:
        self._pool = pool
        self._comments = comments
        self._definitions: dict[str, Definition] = {"bytes": Definition(_BYTES)}

    def definition(self, reference: str) -> Definition:
        if reference not in self._definitions:
            schema = self.fields_of(self._pool.FindMessageTypeByName(reference.replace("/", ".")))
            self._definitions[reference] = Definition(schema)
        return self._definitions[reference]

    def of_message(self, kind: Descriptor) -> JsonObject:
        if is_wrapper(kind):
            return self._single(kind.fields_by_name["value"])
        return _WELL_KNOWN.get(kind.full_name, {"$ref": kind.full_name.replace(".", "/")})

    def fields_of(self, kind: Descriptor) -> JsonObject:
        fields = [field for field in kind.fields if field_behavior_pb2.OUTPUT_ONLY not in _behaviours(field)]
        properties = {field.name: self._field(field) for field in fields}
        # A resource's REQUIRED fields are required to create it, and not in an update that names other fields.
        is_request = kind.name.endswith("Request")
        required = [each.name for each in fields if is_request and field_behavior_pb2.REQUIRED in _behaviours(each)]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def _field(self, field: FieldDescriptor) -> JsonObject:
        if field.message_type and is_map(field):
            values = self._single(field.message_type.fields_by_name["value"])
            schema: JsonObject = {"type": "object", "additionalProperties": values}
        else:
            schema = {"type": "array", "items": self._single(field)} if is_list(field) else self._single(field)
        description = sentences(
            "Deprecated." if field.GetOptions().deprecated else "",
            prose(self._comments.get(field.full_name), FIELD_DESCRIPTION_LENGTH),
            schema.get("description", ""),
            _exclusion(field),
        )
        return schema | ({"description": description} if description else {})

    def _single(self, field: FieldDescriptor) -> JsonObject:
        if field.message_type:
            return self.of_message(field.message_type)
        if field.enum_type:
            return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
        return {"$ref": "bytes"} if field.type == field.TYPE_BYTES else _SCALARS[field.cpp_type]


def _behaviours(field: FieldDescriptor) -> list[int]:
    return list(field.GetOptions().Extensions[field_behavior_pb2.field_behavior])


def _exclusion(field: FieldDescriptor) -> str:
    if (oneof := field.containing_oneof) is None or len(oneof.fields) == 1:
        return ""
    rivals = [each.name for each in oneof.fields if each.name != field.name]
    return f"Not with {', '.join(rivals)}." if len(rivals) < 5 else f"Give only one kind of {oneof.name}."
