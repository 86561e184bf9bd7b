"""Vectors as they are stored and sent, and their similarity on one scale for every model.

A vector has unit length and travels as little-endian int16. No bytes at all mean that there is no vector: the text
has not been embedded yet, or the model cannot read its language.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agent_reach.core.search.postings import Floats

Packed: TypeAlias = bytes | memoryview

_PACKED, _ONE = np.dtype("<i2"), 32767
_ROWS_AT_ONCE = 256  # so that they stay in the cache once unpacked

# The cosines that the ranking's constants assume between a request and a tool that has nothing to do with it, and
# between a request and its own tool. Other models' cosines are mapped onto these.
UNRELATED, RELATED = 0.072, 0.337


@dataclass(frozen=True, slots=True)
class Space:
    """A model, and the cosines that it gives to unrelated and related texts."""

    model: str
    unrelated: float = UNRELATED
    related: float = RELATED

    def similarity(self, cosines: Floats) -> Floats:
        stretch = np.float32((RELATED - UNRELATED) / (self.related - self.unrelated))
        return (cosines - np.float32(self.unrelated)) * stretch + np.float32(UNRELATED)


def pack(vector: NDArray[Any]) -> bytes:
    return bytes(np.rint(vector * (_ONE / (np.linalg.norm(vector) or 1))).astype(_PACKED).tobytes())


def unpack(packed: Packed) -> Floats:
    return np.frombuffer(packed, _PACKED).astype(np.float32) / np.float32(_ONE)


class Vectors:
    """The vectors of a list of texts, of which some may have none. They stay packed, which halves their memory."""

    def __init__(self, packed: Sequence[Packed]) -> None:
        self.present = np.array([bool(vector) for vector in packed], bool)
        self._rows = np.flatnonzero(self.present)  # the text that each row of the matrix belongs to
        self._matrix = np.frombuffer(b"".join(packed), _PACKED).reshape(len(self), -1 if len(self) else 0)

    def __len__(self) -> int:
        return len(self._rows)

    def by_text(self) -> dict[int, Packed]:
        """Views, not copies."""
        whole, size = self._matrix.ravel().data.cast("B") if len(self) else memoryview(b""), self._matrix.strides[0]
        return {text: whole[row * size : (row + 1) * size] for row, text in enumerate(self._rows.tolist())}

    def cosines(self, vector: Floats) -> Floats:
        """Zero for a text with no vector."""
        cosines, scaled = np.zeros(len(self.present), np.float32), vector / np.float32(_ONE)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            # Unlike `@`, einsum starts no BLAS threads, which would spin beside the event loop.
            cosines[self._rows[rows]] = np.einsum("ij,j->i", self._matrix[rows].astype(np.float32), scaled)
        return cosines
