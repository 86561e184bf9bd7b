"""Values to and from PostgreSQL's text format. A type that JSON lacks keeps the server's own spelling."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types import array
from psycopg.types.bool import BoolLoader
from psycopg.types.numeric import IntLoader
from psycopg.types.string import ByteaLoader, TextLoader

from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.failure import invalid_params
from agent_reach.connectors.sql.values import Base64, bytes_of, instant_in
from agent_reach.replies.values import bytes_value, exact_number, unlabelled_value

_UNKNOWN = 0
_BOOL, _INT4, _INT8, _NUMERIC = (postgres.types[name].oid for name in ("bool", "int4", "int8", "numeric"))
_BYTEA, _TIMESTAMP, _TIMESTAMPTZ = (postgres.types[name].oid for name in ("bytea", "timestamp", "timestamptz"))
_TEXT, _JSONB = (postgres.types[name].oid for name in ("text", "jsonb"))
_WHOLE_HOUR_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)?[-+]\d\d$")


class Needed(NamedTuple):
    """The type that the server has worked out for a parameter."""

    oid: int
    is_array: bool


def own_type(value: Json) -> int:
    """Like a quoted literal, a string or a list has none, and takes the type that its place in the statement needs."""
    if isinstance(value, bool):
        return _BOOL
    if isinstance(value, int) and abs(value) < 2**63:
        return _INT4 if abs(value) < 2**31 else _INT8
    if isinstance(value, int | Decimal):
        return _NUMERIC
    return _BYTEA if isinstance(value, bytes) else _UNKNOWN


def other_type(value: Json) -> int:
    """For a second try: a number may be meant for a text column, and a list's place may not say what it holds."""
    if not isinstance(value, list):
        return _BYTEA if isinstance(value, bytes) else _UNKNOWN
    types = {_JSONB if isinstance(member, dict) else own_type(member) for member in value if member is not None}
    widest = next((oid for oid in (_JSONB, _UNKNOWN, _NUMERIC, _INT8, _INT4, _BOOL) if oid in types), _UNKNOWN)
    return postgres.types[widest or _TEXT].array_oid


def depends_on_place(value: Json) -> bool:
    """Whether its spelling cannot be chosen until the server has said which type it needs."""
    return isinstance(value, list | Base64) or instant_in(value) is not None


def parameter(value: Json, oid: int, needed: Needed | None = None) -> tuple[bytes | None, int]:
    """A value's text and type."""
    if value is None:
        return None, oid
    if needed and needed.oid == _BYTEA and isinstance(value, Base64):
        value = bytes_of("A file", value)
    elif needed and needed.oid == _TIMESTAMP and instant_in(value):
        oid = _TIMESTAMPTZ  # which the server converts to its own zone, where it would otherwise drop the offset
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode(), oid
    text = _array(value) if needed and needed.is_array and isinstance(value, list) else as_text(value)
    if "\0" in text:
        raise invalid_params("PostgreSQL cannot hold text with a NUL character.")
    return text.encode(), oid


def _array(value: Json) -> str:
    if isinstance(value, list):
        return f"{{{','.join(map(_array, value))}}}"
    return "NULL" if value is None else '"' + as_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _iso_8601(text: str) -> str:
    return _WHOLE_HOUR_OFFSET.sub(r"\g<0>:00", text.replace(" ", "T", 1))


def _loader(convert: Callable[[bytes], Json]) -> type[Loader]:
    class Converting(Loader):
        def load(self, data: Buffer) -> Json:
            return convert(bytes(data))

    return Converting


def _loaders() -> AdaptersMap:
    loaders = AdaptersMap(types=postgres.types)
    unescape = ByteaLoader(_UNKNOWN).load
    by_types: dict[tuple[str | int, ...], type[Loader]] = {
        (_UNKNOWN,): TextLoader,  # for every type that has no other
        ("bool",): BoolLoader,
        ("int2", "int4", "int8", "oid"): IntLoader,
        ("numeric", "float4", "float8"): _loader(lambda data: exact_number(data.decode())),
        ("timestamp", "timestamptz", "timetz"): _loader(lambda data: _iso_8601(data.decode())),
        ("json", "jsonb"): _loader(unlabelled_value),
        ("bytea",): _loader(lambda data: bytes_value(bytes(unescape(data)))),
    }
    for types, loader in by_types.items():
        for name in types:
            loaders.register_loader(name, loader)
    array.register_all_arrays(loaders)
    return loaders


LOADERS = _loaders()
