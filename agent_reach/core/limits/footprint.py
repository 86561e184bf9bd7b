"""How much memory a text will take once it is decoded, estimated from its punctuation. The sizes are CPython's."""

import re
from typing import NamedTuple

from agent_reach.common.exact_json import PIECE_BYTES

_OBJECT, _ARRAY, _MEMBER, _STRING, _INTEGER, _DECIMAL = 184, 88, 32, 56, 40, 120
_ELEMENT, _ATTRIBUTE = 110, 130
# Numbers that take less text than this are few, and so shared: integers always, and decimals in a long text.
_NUMBER_BYTES, _UNSHARED_DECIMAL_BYTES = 4, 9

_STRINGS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


class Footprint(NamedTuple):
    containers: int  # bytes that each rebuilt copy of the value takes again
    leaves: int

    def with_copies(self, copies: int) -> int:
        return self.containers * (1 + copies) + self.leaves


def of_text(data: bytes) -> Footprint:
    return Footprint(0, len(data))


def of_xml(data: bytes) -> Footprint:
    elements, attributes = data.count(b"<") - data.count(b"</"), data.count(b'="') + data.count(b"='")
    return Footprint(_ELEMENT * elements, len(data) + _ATTRIBUTE * attributes)


def of_json(data: bytes) -> Footprint:
    """A quick estimate, which is too high if strings hold much punctuation."""
    return _counted(data, len(data))


def of_json_closely(data: bytes) -> Footprint:
    """Like `of_json`, but it looks past what strings hold, which takes about as long as decoding."""
    structure, start = bytearray(), 0
    for string in _STRINGS.finditer(data):
        structure += data[start : string.start()] + b'""'
        start = string.end()
    return _counted(structure + data[start:], len(data))


def _counted(text: bytes | bytearray, size: int) -> Footprint:
    members = text.count(b":")
    strings = max(text.count(b'"') // 2 - members, 0)  # keys are shared
    integers = min(text.count(b","), len(text) // _NUMBER_BYTES)
    decimals = min(text.count(b"."), len(text) // (_UNSHARED_DECIMAL_BYTES if size > PIECE_BYTES else _NUMBER_BYTES))
    containers = _OBJECT * text.count(b"{") + _ARRAY * text.count(b"[") + _MEMBER * members
    return Footprint(containers, size + _STRING * strings + max(_INTEGER * integers, _DECIMAL * decimals))
