"""An upstream's bytes as the JSON values that a reply carries, the same for every connector."""

import base64
import codecs
import contextlib
from decimal import Decimal

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject

MAX_DEPTH = 100


def json_value(data: bytes) -> Json:
    """Raises `ValueError`, with the cause."""
    value = exact_json.loads(data.removeprefix(codecs.BOM_UTF8))
    # Counting brackets is far cheaper than walking the value, and clears most replies.
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and exact_json.deeper_than(value, MAX_DEPTH):
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep")
    return value


def bytes_value(data: bytes) -> JsonObject:
    return {"size": len(data), "base64": base64.b64encode(data).decode()}


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Write one such as utf-8 or cp1252.") from None


def text_or_bytes(data: bytes, encoding: str = "utf-8") -> Json:
    try:
        return data.decode(encoding)
    except UnicodeError:
        return bytes_value(data)


def unlabelled_value(data: bytes) -> Json:
    """Reads bytes that come with no type: their JSON value if they are JSON, else their text, else base64."""
    with contextlib.suppress(ValueError):
        return json_value(data)
    return text_or_bytes(data)


def exact_number(text: str) -> Json:
    """JSON has no NaN or infinity, so those stay text."""
    number = Decimal(text)
    return number if number.is_finite() else str(number)
