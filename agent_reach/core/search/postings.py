"""An inverted index in three flat arrays.

A token is known by 32 bits of its `hash`, so there is no vocabulary to build or keep. Hashes never leave the process.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.signedinteger[Any]]


def token_ids(tokens: Iterable[str]) -> Integers:
    return np.fromiter(map(hash, tokens), np.int64).astype(np.int32)


class Postings:
    def __init__(self, documents: Sequence[Integers], strengths: Floats | None = None) -> None:
        """`documents` holds the distinct token ids of each document, and `strengths` a number for each id in turn."""
        ids = np.concatenate([token_ids(()), *documents])
        order = np.argsort(ids)
        self.ids = ids[order]
        self.documents = np.repeat(np.arange(len(documents), dtype=np.int32), [len(d) for d in documents])[order]
        self.strengths = None if strengths is None else strengths[order]
        self.size = len(documents)

    def frequencies(self, ids: Integers) -> Integers:
        """In how many documents each token occurs."""
        return self.ids.searchsorted(ids, "right") - self.ids.searchsorted(ids, "left")

    def total(self, ids: Integers, weights: Floats, strengths: Floats | None = None) -> Floats:
        """For each document, the sum of the weights of its tokens, each times its posting's strength."""
        totals = np.zeros(self.size, np.float32)
        starts, ends = self.ids.searchsorted(ids, "left").tolist(), self.ids.searchsorted(ids, "right").tolist()
        for start, end, weight in zip(starts, ends, weights.tolist(), strict=True):
            if end > start:
                totals[self.documents[start:end]] += weight if strengths is None else weight * strengths[start:end]
        return totals
