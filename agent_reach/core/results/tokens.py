"""A token count that errs high, in a few microseconds and with no vocabulary.

Each byte falls in one of sixteen classes, and costs a share of a token that depends on its class and on the one before
it. That tells words from identifiers, digits, base64 and Chinese. Every step is one pass of a C routine.
"""

import string
from binascii import unhexlify
from bisect import bisect_left
from collections.abc import Callable
from zlib import adler32

CLASSES = {
    "aeiou": b"aeiou",
    "lnrst": b"lnrst",
    "cdmp": b"cdmp",
    "bfghvwy": b"bfghvwy",
    "jkqxz": b"jkqxz",
    "capital": string.ascii_uppercase.encode(),
    "digit": string.digits.encode(),
    "space": b" ",
    "quote": b'"',
    ",:": b",:",
    "[]{}": b"[]{}",
    "-./_": b"-./_",
    "starts Chinese or Japanese": bytes(range(0xE3, 0xEA)),
    "starts Russian": b"\xd0\xd1",
    "continues a character": bytes(range(0x80, 0xC0)),
    "anything else": bytes(range(256)),
}
UNITS = 20  # in a token
MAX_COST = 30

# A row for the class before, a column for the byte's own. `python -m benchmarks.tokens --fit` prints this table.
_TABLE = """
 7  0  0  3 23 13 16 14  6 10  9 13 16 20 20 14
 5  7  1  1 30  8 15 11  4 16 16 10  0 28 20 14
 9  0  9 16 21 28 19  5 17 16 30 18 16 20 20 16
 4 13 13  9 30 27 23  5  7 15 22 26  6 20 20 18
23 24 18 21 18 22 12 30 14  9 17  3  9 24 20  7
 8 16 12 16 30 11 21  9 13 18 12 15  5 20 20 20
27 22 21 22 25 25 21 13  5 17 26 23  4 20 20 12
 0  0  6  0 30  0 17 19 12  9 23 26 30 11 20 28
11  2 13 20 28 21 14 23 20  6  9 20 25  6 20 19
 5 10 29 14 22  8 22 17 10 14  9  0  5 20 20 16
24 16 24 27 18 20 29 13 10 10  8  8 30 17 20 17
17 18 11 19 21 18 16  2 24 23 24  2 13 30 20 30
20 20 20 20 20 20 20 20 20 20 20 20 20 20  0 20
20 20 20 20 20 20 20 20 20 20 20 20 20 20 11 20
29 30 30 30 24 24 30 30 12 30 10 30 27 13 20  7
16 30 15 16 29 20 17  8 17 17 22  9 24 27 15 15
"""
_COSTS = bytes(map(int, _TABLE.split()))
_HEX_CLASS = b"".join(
    b"%x" % next(index for index, members in enumerate(CLASSES.values()) if byte in members) for byte in range(256)
)
_ADLER_SUMS = 65520 // MAX_COST  # the low half of an Adler checksum is 1 + the sum of up to this many costs
_MOST_BYTES_A_TOKEN = 8
_SLICES, _SLICE = 16, 128


def class_pairs(text: bytes) -> bytes:
    """A byte for each one of `text`, in no order: the class before it in the high half, and its own in the low."""
    classes = b"f" + text.translate(_HEX_CLASS)
    if len(text) % 2:
        return unhexlify(classes + classes[1:-1])
    return unhexlify(classes[:-1] + classes[1:])


def estimate(text: bytes) -> int:
    """How many tokens UTF-8 text takes, at most."""
    costs = class_pairs(text).translate(_COSTS)
    units = (adler32(costs) & 0xFFFF) - 1 if len(costs) <= _ADLER_SUMS else sum(costs)
    return min(len(text), units // UNITS + 1)


def estimate_by_sample(text: bytes) -> int:
    """About what `estimate` gives, in a time that does not grow with the text."""
    step = max(_SLICE, len(text) // _SLICES)
    sample = b"".join(text[start : start + _SLICE] for start in range(0, len(text), step))
    return estimate(sample) * len(text) // max(1, len(sample))


def fits(text: bytes, tokens: int) -> bool:
    """Reads the text only if its length leaves a doubt."""
    return len(text) <= tokens or (len(text) <= tokens * _MOST_BYTES_A_TOKEN and estimate(text) <= tokens)


def shorten(text: str, tokens: int) -> str:
    """The text, or as much of its start as fits with an ellipsis."""
    if fits(text.encode(), tokens):
        return text
    length = largest(0, len(text), lambda length: fits(f"{text[:length]}…".encode(), tokens))
    return f"{text[:length]}…" if length else ""


def largest(least: int, most: int, holds: Callable[[int], bool]) -> int:
    """The largest number in the range for which `holds`, else `least`. It tries nothing far above the answer."""
    step = 1
    while least < most and holds(trial := min(least + step, most)):
        least, step = trial, step * 4
    return least + bisect_left(range(least + 1, min(least + step, most)), True, key=lambda number: not holds(number))
