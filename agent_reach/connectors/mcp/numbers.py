"""Carries exact numbers through the SDK, which holds every fraction as a float.

A number that a float would change travels inside the SDK as a marked string. The transports mark and unmark the wire's
text, and the session marks and unmarks values. The mark is random, so no caller or server can forge it.
"""

import re
import secrets
from decimal import Decimal

from agent_reach.common.exact_json import Json, fits_float
from agent_reach.replies.values import exact_number

_MARK = secrets.token_hex(16)
_MARKED = re.compile(rb'"%s([^"]*)"' % _MARK.encode())
_MAY_BE_INEXACT = re.compile(rb"\d[\d.]{16}|\d[eE][-+]?\d{3}")
_STRING_OR_NUMBER = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|-?\d++(?P<fraction>(?:\.\d++)?(?:[eE][-+]?\d{1,9})?)')


def mark_text(text: bytes) -> bytes:
    def mark(token: re.Match[bytes]) -> bytes:
        if token["fraction"] and not fits_float(Decimal(token[0].decode())):
            return b'"%s%s"' % (_MARK.encode(), token[0])
        return token[0]

    return _STRING_OR_NUMBER.sub(mark, text) if _MAY_BE_INEXACT.search(text) else text


def unmark_text(text: bytes) -> bytes:
    return _MARKED.sub(rb"\1", text)


def to_sdk(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: to_sdk(member) for key, member in value.items()}
    if isinstance(value, list):
        return [to_sdk(member) for member in value]
    if isinstance(value, Decimal):
        return float(value) if fits_float(value) else f"{_MARK}{value}"
    return value


def from_sdk(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: from_sdk(member) for key, member in value.items()}
    if isinstance(value, list):
        return [from_sdk(member) for member in value]
    if isinstance(value, float):
        return exact_number(repr(value))
    return Decimal(value.removeprefix(_MARK)) if isinstance(value, str) and value.startswith(_MARK) else value
