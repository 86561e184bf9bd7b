"""Protobuf messages to and from JSON values.

This is protobuf's own JSON mapping, but for what would mislead a model or cost it tokens:

- Fields have the names of the .proto file, in a field mask too.
- Bytes that are text are that text.
- A 64-bit integer is a number for as long as every JSON reader keeps it exact, and text beyond that.
- A field that cannot be unset is there even at its default, so `false` and 0 are said and not implied.
"""

import base64
import math
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import suggest
from agent_reach.replies.values import exact_number, text_or_bytes

MAX_SAFE_INTEGER = 2**53 - 1

ANY, FIELD_MASK, VALUE = "google.protobuf.Any", "google.protobuf.FieldMask", "google.protobuf.Value"
_FREE_FORM = frozenset({"google.protobuf.Struct", "google.protobuf.ListValue", VALUE})
_TIMES = frozenset({"google.protobuf.Timestamp", "google.protobuf.Duration"})
_FRACTIONS = (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT)
_is_numeral = re.compile(r"-?[0-9]{1,20}").fullmatch


def is_wrapper(kind: Descriptor) -> bool:
    return bool(kind.file.name == "google/protobuf/wrappers.proto")


def is_well_known(kind: Descriptor) -> bool:
    """Whether the message is spelled in a way of its own, and not as an object of its fields."""
    return kind.full_name in (ANY, FIELD_MASK, *_FREE_FORM, *_TIMES) or is_wrapper(kind)


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_list(field: FieldDescriptor) -> bool:
    # protobuf 7 has only `is_repeated`, and protobuf 5 only `label`. Both give a repeated field this default.
    return field.default_value == [] and not is_map(field)


def serialized(kind: Descriptor, value: Json) -> bytes:
    """Raises `Failure`, naming the field that does not fit."""
    message: Any = GetMessageClass(kind)()
    _fill(message, value, "")
    if missing := message.FindInitializationErrors():
        raise invalid_params(f"{', '.join(missing)}: a value is required, but none came.")
    return bytes(message.SerializeToString())


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, json_format.ParseError) as error:
        raise invalid_params(f"{path.removeprefix('.') or 'The message'}: {str(error).rstrip('.')}.") from None


def _fill(message: Any, value: Json, path: str) -> None:
    kind = message.DESCRIPTOR
    message.SetInParent()
    with _about(path):
        if is_wrapper(kind):
            message.value = _scalar_from(kind.fields_by_name["value"], value)
        elif kind.full_name == FIELD_MASK:
            message.paths.extend(filter(None, map(str.strip, _of_type(value, str, "text").split(","))))
        elif kind.full_name in _TIMES:
            json_format.ParseDict(_of_type(value, str, "text"), message)
        elif kind.full_name in _FREE_FORM:
            json_format.ParseDict(_with_floats(value), message)
        elif kind.full_name == ANY:
            _pack(message, _of_type(value, dict, "an object"), path)
        else:
            for name, member in _of_type(value, dict, "an object").items():
                _set(message, name, member, f"{path}.{name[:60]}")


def _set(message: Any, name: str, value: Json, path: str) -> None:
    fields = message.DESCRIPTOR.fields_by_name
    with _about(path):
        if (field := fields.get(name)) is None:
            raise ValueError(f"not a known field. {suggest(name[:60], list(fields))}")
        if value is None and not (field.message_type and field.message_type.full_name == VALUE):
            return
        if field.containing_oneof and (other := message.WhichOneof(field.containing_oneof.name)):
            raise ValueError(f"this and {other} exclude each other. Give one")
        target = getattr(message, name)
        if is_map(field):
            _set_entries(target, field.message_type, _of_type(value, dict, "an object"), path)
        elif is_list(field) and field.message_type:
            for position, item in enumerate(_of_type(value, list, "a list")):
                _fill(target.add(), item, f"{path}[{position}]")
        elif is_list(field):
            target.extend([_scalar_from(field, item) for item in _of_type(value, list, "a list")])
        elif field.message_type:
            _fill(target, value, path)
        else:
            setattr(message, name, _scalar_from(field, value))


def _set_entries(target: Any, entry: Descriptor, entries: JsonObject, path: str) -> None:
    keys, values = entry.fields_by_name["key"], entry.fields_by_name["value"]
    for text, value in entries.items():
        key = _scalar_from(keys, {"true": True, "false": False}.get(text) if keys.type == keys.TYPE_BOOL else text)
        if values.message_type:
            _fill(target[key], value, f"{path}.{text[:60]}")
        else:
            target[key] = _scalar_from(values, value)


def _pack(message: Any, value: JsonObject, path: str) -> None:
    url = _of_type(value.get("@type"), str, "a message's name in '@type'")
    if (kind := _kind_named(message, url)) is None:
        raise ValueError(f"the connector's descriptors have no message {preview(url)}")
    inner, fields = GetMessageClass(kind)(), {name: member for name, member in value.items() if name != "@type"}
    _fill(inner, fields.get("value") if is_well_known(kind) else fields, path)
    message.type_url = url if "/" in url else f"type.googleapis.com/{url}"
    message.value = inner.SerializePartialToString()


def _kind_named(message: Any, url: str) -> Descriptor | None:
    try:
        kind: Descriptor = message.DESCRIPTOR.file.pool.FindMessageTypeByName(url.rpartition("/")[2])
    except KeyError:
        return None
    return kind


def _scalar_from(field: FieldDescriptor, value: Json) -> Any:
    """No message quotes the value, which may be a secret."""
    if field.type == field.TYPE_STRING:
        return _of_type(value, str, "text")
    if field.type == field.TYPE_BOOL:
        return _of_type(value, bool, "true or false")
    if field.type == field.TYPE_BYTES:
        if isinstance(value, str):
            return value.encode()
        encoded = value.get("base64", value.get("file")) if isinstance(value, dict) else None
        return base64.b64decode(_of_type(encoded, str, "text, or an object with 'base64' or 'file'"), validate=True)
    if field.type in _FRACTIONS:
        return _float_from(field, value)
    if field.enum_type and isinstance(value, str):
        if value not in (names := field.enum_type.values_by_name):
            raise ValueError(f"expected one of {preview(list(names), 400)}")
        return names[value].number
    is_whole = (isinstance(value, str) and _is_numeral(value)) or (isinstance(value, Decimal) and value == int(value))
    return int(value) if is_whole else _of_type(value, int, "a whole number")


def _float_from(field: FieldDescriptor, value: Json) -> float:
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    number = float(value if type(value) in (int, Decimal) else _of_type(value, float, "a number"))
    if math.isinf(array("f", [number])[0] if field.type == field.TYPE_FLOAT else number):
        raise ValueError("the number is too large")
    return number


def _of_type(value: Json, wanted: type, in_words: str) -> Any:
    if type(value) is not wanted:
        raise ValueError(f"expected {in_words}")
    return value


def _with_floats(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _with_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_floats(member) for member in value]
    if type(value) is int and not exact_json.fits_float(value):
        raise ValueError("a whole number in it would be rounded to a 64-bit float. Give that number as text")
    return float(value) if isinstance(value, Decimal) else value


def value_of(message: Any) -> Json:
    """Raises `ValueError`, `DecodeError` or `json_format.Error` for a well-known type that holds an illegal value."""
    kind = message.DESCRIPTOR
    if is_well_known(kind):
        return _well_known_value(message)
    return {
        field.name: _field_value(field, getattr(message, field.name))
        for field in kind.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _well_known_value(message: Any) -> Json:
    kind = message.DESCRIPTOR
    if is_wrapper(kind):
        return _single_value(kind.fields_by_name["value"], message.value)
    if kind.full_name == FIELD_MASK:
        return ",".join(message.paths)
    if kind.full_name != ANY:
        return _without_floats(json_format.MessageToDict(message))
    if (inner := _kind_named(message, message.type_url)) is None:
        return {"@type": message.type_url, "value": text_or_bytes(message.value)}
    value = value_of(GetMessageClass(inner).FromString(message.value))
    return {"@type": message.type_url} | ({"value": value} if is_well_known(inner) else value)


def _without_floats(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_floats(member) for key, member in sorted(value.items())}
    if isinstance(value, list):
        return [_without_floats(member) for member in value]
    return _fraction(value) if isinstance(value, float) else value


def _field_value(field: FieldDescriptor, value: Any) -> Json:
    if field.message_type and is_map(field):
        values = field.message_type.fields_by_name["value"]
        return {exact_json.as_text(key): _single_value(values, value[key]) for key in sorted(value)}
    return [_single_value(field, item) for item in value] if is_list(field) else _single_value(field, value)


def _single_value(field: FieldDescriptor, value: Any) -> Json:
    if field.message_type:
        return value_of(value)
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if isinstance(value, bytes):
        return text_or_bytes(value)
    if isinstance(value, float):
        return _fraction(_shortest(value) if field.type == field.TYPE_FLOAT else value)
    return str(value) if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER else value


def _fraction(number: float) -> Json:
    return int(number) if number.is_integer() and abs(number) <= MAX_SAFE_INTEGER else exact_number(repr(number))


def _shortest(single: float) -> float:
    """A 32-bit float by the fewest digits that tell it from its neighbours: 0.1, and not 0.10000000149011612."""
    rounded = (float(f"{single:.{digits}g}") for digits in range(6, 10))
    return next((each for each in rounded if array("f", [each])[0] == single), single)


def members_in(message: Any) -> int:
    """About how many members `value_of` gives. Defaults take no bytes on the wire, so its size cannot tell."""
    count = len(message.DESCRIPTOR.fields)
    for field, value in message.ListFields():
        items = value.values() if is_map(field) else value if is_list(field) else [value]
        count += sum(members_in(item) + 1 if isinstance(item, Message) else 1 for item in items)
    return count
