"""What a parameter's value stands for, whichever database it is bound in."""

import re
from datetime import datetime

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.core.results.files import is_file_value
from agent_reach.replies.files import from_base64

_has_offset = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)").fullmatch


class Base64(str):
    """A file parameter's value. It is sent as bytes where the database says that it needs them, and else as text."""


def bound(name: str, value: Json, schema: Json) -> Json:
    """The value, as `bytes` if it is a file value or its schema says `format: binary`."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict) and "size" in value and is_file_value(value):
        return bytes_of(name, value["base64"])
    if isinstance(value, str) and schema.get("format") == "binary":
        return bytes_of(name, value)
    return Base64(value) if isinstance(value, str) and schema.get("contentEncoding") == "base64" else value


def bytes_of(name: str, text: str) -> bytes:
    if (data := from_base64(text)) is None:
        raise invalid_params(f"{name}: expected bytes in base64.")
    return data


def as_scalar(value: Json) -> Json:
    """For a database that has no arrays."""
    if isinstance(value, dict | list):
        return exact_json.dumps(value)
    return str(value) if isinstance(value, Base64) else value


def instant_in(value: Json) -> datetime | None:
    """The time that a string spells, if it has an offset."""
    try:
        return datetime.fromisoformat(value) if isinstance(value, str) and _has_offset(value) else None
    except ValueError:
        return None
