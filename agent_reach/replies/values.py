"""An upstream's bytes as the JSON values that a reply carries, the same for every connector."""

import codecs
import contextlib
import re
from decimal import Decimal

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.replies.charsets import BYTE_ORDER_MARKS, text_of
from agent_reach.replies.files import to_base64, type_of

MAX_DEPTH = 100

_PADDING = "\0" * 4  # text may have single NULs, as `find -print0` writes them
_TOKEN = re.compile(
    r"""
    "(?:[^"\\]++|\\.)*+"?  # the last quote is optional, so that a string which never ends is passed over once
    | [-+]?(?:NaN|nan|Infinity|[Ii]nf)\b
    | (?<![\d.])-?(?:\d{4000,}+|\d++(?:\.\d++)?[eE][-+]?\d{10,}+)  # more than an int or a Decimal is made from
    """,
    re.DOTALL | re.VERBOSE,
)
_IN_STRING = re.compile(
    r"""
    (?P<good>\\ud[89ab]\w\w\\ud[c-f]\w\w | \\u(?!d[89a-f])[0-9a-f]{4} | (?-i:\\["\\/bfnrt]))
    | (?P<half>\\ud[89a-f][0-9a-f]{2})  # of a surrogate pair, as when an emoji was cut in two
    | [\\\0-\x1f]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_starts_as_container = re.compile(rb"\s*[\[{]").match


def json_value(data: bytes) -> Json:
    """Raises `ValueError`, with the cause. One odd value in an object or array does not lose the rest."""
    if data.startswith(BYTE_ORDER_MARKS):
        data = data[3:] if data.startswith(codecs.BOM_UTF8) else text_of(data).encode()
    try:
        value = exact_json.loads(data)
    except ValueError:
        if not _starts_as_container(data):
            raise
        value = exact_json.loads(_TOKEN.sub(_mended, text_of(data)))
    # Counting brackets is far cheaper than walking the value, and clears most replies.
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and exact_json.deeper_than(value, MAX_DEPTH):
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep")
    return value


def _mended(token: re.Match[str]) -> str:
    """What programs write though JSON has no place for it. A number such as NaN becomes its text."""
    if (text := token[0])[0] != '"':
        return f'"{text}"'
    return _IN_STRING.sub(lambda odd: odd["good"] or ("\ufffd" if odd["half"] else f"\\u{ord(odd[0]):04x}"), text)


def bytes_value(data: bytes) -> JsonObject:
    return {"size": len(data), "base64": to_base64(data)}


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Write one such as utf-8 or cp1252.") from None


def text_or_bytes(data: bytes, encoding: str = "utf-8") -> Json:
    """An image is valid Latin-1, and an archive of text files valid UTF-8, so that bytes decode is not enough."""
    with contextlib.suppress(UnicodeError):
        if not type_of(data) and _PADDING not in (text := data.decode(encoding)):
            return text.removeprefix("\ufeff")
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
