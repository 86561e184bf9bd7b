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

# Requests, each with the tool that serves it.
_PROBE_PAIRS = {
    "will it rain in Lisbon tomorrow": "weather forecast: Get the forecast for a city.",
    "give the customer her money back": "refunds create: Refund a payment in full or in part.",
    "let the team know that the release is out": "chat send: Post a message to a channel.",
    "where is my parcel": "shipments track: Read the delivery status of an order.",
    "set up a call with Dana on Friday": "calendar add event: Schedule a meeting and invite people.",
    "why does the pod keep crashing": "cluster logs: Read the logs of a container.",
    "how do you say this in French": "translate: Translate text into another language.",
    "how many vacation days do I have left": "leave balance: Read an employee's remaining time off.",
}
PROBES = (*_PROBE_PAIRS, *_PROBE_PAIRS.values())


@dataclass(frozen=True, slots=True)
class Space:
    """A model, and the cosines that it gives to unrelated and related texts."""

    model: str
    unrelated: float = UNRELATED
    related: float = RELATED

    @classmethod
    def measured(cls, model: str, probes: Sequence[Packed]) -> "Space":
        """Finds a model's scale from its vectors of `PROBES`. Unrelated texts get 0 from some, and 0.7 from others."""
        vectors, pairs = np.array([unpack(vector) for vector in probes]), len(_PROBE_PAIRS)
        cosines = vectors[:pairs] @ vectors[pairs:].T
        own = np.eye(pairs, dtype=bool)
        unrelated, related = float(cosines[~own].mean()), float(cosines[own].mean())
        if not related - unrelated > 0.01:
            raise ValueError("its vectors do not tell related texts from unrelated ones, so it is no model for search")
        return cls(model, unrelated, related)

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
        """Each text's vector by the text's position. The vectors are views, not copies."""
        whole, size = self._matrix.ravel().data.cast("B") if len(self) else memoryview(b""), self._matrix.strides[0]
        return {text: whole[row * size : (row + 1) * size] for row, text in enumerate(self._rows.tolist())}

    def cosines(self, vector: Floats) -> Floats:
        """Each text's cosine with `vector`, which is zero for a text with no vector."""
        cosines, scaled = np.zeros(len(self.present), np.float32), vector / np.float32(_ONE)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            # Unlike `@`, einsum starts no BLAS threads, which would spin beside the event loop.
            cosines[self._rows[rows]] = np.einsum("ij,j->i", self._matrix[rows].astype(np.float32), scaled)
        return cosines
