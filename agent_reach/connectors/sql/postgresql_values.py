"""Values to and from PostgreSQL's text format. A type that JSON lacks keeps the server's own spelling."""

import re
from collections.abc import Callable

from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types import array
from psycopg.types.bool import BoolLoader
from psycopg.types.numeric import IntLoader
from psycopg.types.string import ByteaLoader, TextLoader

from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.failure import invalid_params
from agent_reach.replies.values import bytes_value, exact_number, unlabelled_value

_UNKNOWN = 0
_BOOL, _INT4, _INT8, _NUMERIC = (postgres.types[name].oid for name in ("bool", "int4", "int8", "numeric"))
_WHOLE_HOUR_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)?[-+]\d\d$")


def parameter(value: Json) -> tuple[bytes | None, int]:
    """A value's text and type. Like a quoted literal, a string takes the type that its place in the statement needs."""
    if value is None:
        return None, _UNKNOWN
    text = as_text(value).encode()
    if isinstance(value, str):
        if "\0" in value:
            raise invalid_params("PostgreSQL cannot hold text with a NUL character.")
        return text, _UNKNOWN
    if isinstance(value, bool):
        return text, _BOOL
    if isinstance(value, int) and abs(value) < 2**63:
        return text, _INT4 if abs(value) < 2**31 else _INT8
    return text, _NUMERIC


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
