"""What a capability under `redact.detect_with` is sent, and how its answer is applied.

A value's texts go out joined, each one once, so that a result takes one request and not one for each field.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from agent_reach.common.exact_json import Json
from agent_reach.core.results.redaction import REDACTED, Redaction, Span

MAX_TEXT = 100_000  # characters in one request
_OVERLAP = 500  # of the parts of a longer text, so that what one cuts in two is whole in the next
_BETWEEN = "\n\n"
_is_a_field_name = re.compile(r"[a-z_][A-Za-z0-9_]*").fullmatch


class _Finding(msgspec.Struct):
    start: int
    end: int


class _Piece(NamedTuple):
    at: int  # in its batch
    whole: str
    start: int  # in `whole`
    text: str


class Batch:
    def __init__(self, pieces: list[_Piece]) -> None:
        self.pieces = pieces
        self.text = _BETWEEN.join(piece.text for piece in pieces)


class Scan:
    def __init__(self, value: Json) -> None:
        self._value = value
        self._texts: dict[str, None] = {}
        self._spans: dict[str, list[Span]] = defaultdict(list)
        Redaction((), (), find=self._collect).apply(value)

    def batches(self) -> Iterator[Batch]:
        pieces, size = list[_Piece](), 0
        for whole in self._texts:
            for start in range(0, max(len(whole) - _OVERLAP, 1), MAX_TEXT - _OVERLAP):
                text = whole[start : start + MAX_TEXT]
                if size + len(text) > MAX_TEXT:
                    yield Batch(pieces)
                    pieces, size = [], 0
                pieces.append(_Piece(size, whole, start, text))
                size += len(text) + len(_BETWEEN)
        if pieces:
            yield Batch(pieces)

    def add(self, batch: Batch, answer: Json) -> None:
        """Raises `ValueError` unless the answer is a list of places in the batch's text."""
        for finding in msgspec.convert(answer, list[_Finding]):
            if not 0 <= finding.start <= finding.end <= len(batch.text):
                raise ValueError("a place is outside the text")
            position = bisect_right(batch.pieces, finding.start, key=lambda piece: piece.at) - 1
            while position < len(batch.pieces) and (piece := batch.pieces[position]).at < finding.end:
                start, end = max(finding.start - piece.at, 0), min(finding.end - piece.at, len(piece.text))
                if start < end:
                    self._spans[piece.whole].append((piece.start + start, piece.start + end))
                position += 1

    def redacted(self) -> Json:
        if not self._spans:
            return self._value
        return Redaction((), (), find=lambda text, key, is_number: self._spans.get(text, ())).apply(self._value)

    def _collect(self, text: str, key: str | None, is_number: bool) -> tuple[()]:
        if text.strip() not in ("", REDACTED) and not (key is None and _is_a_field_name(text)):
            self._texts[text] = None
        return ()
