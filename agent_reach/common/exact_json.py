"""JSON whose numbers stay exact: an integer is an `int` of any size, and any other number is a `Decimal`."""

import hashlib
import re
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

# Longer text is decoded a member at a time, so that a thread which does it lets others run.
PIECE_BYTES = 2**20
_LEVELS_SPLIT = 5  # each is one more pass over the text
_SHARED_DECIMALS, _LONGEST_SHARED = 2**17, 7
_NUMBERS_AT_ONCE = 2**16  # bytes of them
_is_flat_array = re.compile(rb'[ \t\r\n]*\[[^\[\]{"]*+\][ \t\r\n]*').fullmatch

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_splitter = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])
_encoder = msgspec.json.Encoder(decimal_format="number")
_sorted_encoder = msgspec.json.Encoder(decimal_format="number", order="sorted")


def loads(text: str | bytes) -> Json:
    """Raises `ValueError`, with the cause, for anything that is not JSON."""
    try:
        if len(text) <= PIECE_BYTES:
            return _decoder.decode(text)
        decoder = msgspec.json.Decoder(float_hook=_Decimals().__getitem__)
        return _in_pieces(text.encode() if isinstance(text, str) else text, decoder, _LEVELS_SPLIT)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("JSON holds a number that is out of range") from None


class _Decimals(dict[str, Decimal]):
    """A `Decimal` takes over 100 bytes. Short ones are the most for a text's length, and repeat, so they are shared."""

    def __missing__(self, text: str) -> Decimal:
        number = Decimal(text)
        if len(text) <= _LONGEST_SHARED and len(self) < _SHARED_DECIMALS:
            self[text] = number
        return number


def _in_pieces(text: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Any], levels: int) -> Json:
    if len(text) <= PIECE_BYTES or not levels:
        return decoder.decode(text)
    if _is_flat_array(text):
        return _flat_array(bytes(text), decoder)
    try:
        members: Any = _splitter.decode(text)
    except msgspec.ValidationError:  # it is one long string
        return decoder.decode(text)
    # In place, so that each member's `Raw` is freed as its value is made.
    for key in range(len(members)) if isinstance(members, list) else members:
        members[key] = _in_pieces(members[key], decoder, levels - 1)
    return members


def _flat_array(text: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Json]:
    """Any comma in it is between members, so it can be cut with no `Raw` for each, which is larger than a number."""
    members: list[Json] = []
    start, last = text.index(b"[") + 1, text.rindex(b"]")
    while start <= last:
        end = comma if (comma := text.find(b",", start + _NUMBERS_AT_ONCE)) >= 0 else last
        if not (piece := decoder.decode(b"[%b]" % text[start:end])):
            return list(decoder.decode(text))  # it is empty, or has a stray comma that this reports
        members += piece
        start = end + 1
    return members


def encode(value: Json) -> bytes:
    return _encoder.encode(value)


def dumps(value: Json) -> str:
    return _encoder.encode(value).decode()


def canonical(value: Json) -> bytes:
    """The same bytes for the same value, whatever the order of its keys."""
    return _sorted_encoder.encode(value)


def digest(value: Json) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()[:32]


def as_text(value: Json) -> str:
    """A value as it is spelled inside text: a string as itself, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def preview(value: Json, length: int = 80) -> str:
    """A value as JSON, cut short enough to quote in a message."""
    text = dumps(value)
    return text if len(text) <= length else text[: length - 1] + "…"


def fits_float(number: int | Decimal) -> bool:
    """Whether it comes back unchanged from a 64-bit float."""
    return Decimal(repr(float(Decimal(number)))) == number


def deeper_than(value: Json, levels: int) -> bool:
    """Whether arrays and objects nest more than `levels` deep."""
    layer = [value] if isinstance(value, (dict, list)) else []
    for _ in range(levels):
        if not layer:
            return False
        layer = [
            child
            for parent in layer
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(layer)
