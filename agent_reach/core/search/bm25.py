"""BM25F over two fields: a capability's heading (name, tags, description) and its parameters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.postings import Floats, Integers, Postings, token_ids
from agent_reach.core.search.text import HAS_UNSPACED
from agent_reach.core.search.tokenizer import tokenize

SATURATION = 2.0  # BM25's k1
LABEL_WEIGHT = 2  # names, tags and enum values are chosen with more care than prose
PARAMETER_WEIGHT = 0.75
# BM25's b for each field. A long heading usually means a broad tool, while long parameters are mostly boilerplate.
LENGTH_PENALTY = (0.25, 0.9)
# A word that one of five tools holds is as telling as in a larger catalog, but BM25 would give it little weight.
_SMALLEST_CATALOG = 50


@dataclass(frozen=True, slots=True)
class Words:
    """One capability's tokens."""

    ids: Integers
    counts: bytes  # two for each token: its count in the heading, and in the parameters

    @classmethod
    def of(cls, name: str, capability: Capability) -> "Words":
        labels = tokenize(" ".join((name, *capability.tags)))
        heading = Counter(labels * LABEL_WEIGHT + tokenize(capability.description[: passages.MAX_TEXT]))
        details: Counter[str] = Counter()
        for parameter in passages.parameters(capability.input):
            details.update(tokenize(f"{parameter.name} {parameter.description}"))
            details.update(tokenize(" ".join(parameter.choices)) * LABEL_WEIGHT)
        distinct = list({**heading, **details})
        counts = [field.get(token, 0) for token in distinct for field in (heading, details)]
        return cls(token_ids(distinct), np.minimum(counts, 255).astype(np.uint8).tobytes())

    @property
    def heading_ids(self) -> Integers:
        return self.ids[np.frombuffer(self.counts, np.uint8)[::2] > 0]


@dataclass(frozen=True, slots=True)
class Query:
    """An intent's distinct tokens, weighted by their rarity in the catalog."""

    ids: Integers
    weights: Floats
    mass: float  # the sum of the weights, never zero
    unspaced: NDArray[np.bool_]  # which tokens are Chinese, Japanese or Korean


class WordIndex:
    def __init__(self, documents: Sequence[Words]) -> None:
        counts = np.frombuffer(b"".join(document.counts for document in documents), np.uint8).reshape(-1, 2)
        owners = np.repeat(np.arange(len(documents), dtype=np.int32), [len(document.ids) for document in documents])
        frequency = _normalised(counts[:, 0], owners, LENGTH_PENALTY[0])
        frequency += PARAMETER_WEIGHT * _normalised(counts[:, 1], owners, LENGTH_PENALTY[1])
        strengths = frequency * (SATURATION + 1) / (frequency + SATURATION)
        self._postings = Postings([document.ids for document in documents], strengths)
        self._size = max(len(documents), _SMALLEST_CATALOG)

    def rarity(self, ids: Integers) -> Floats:
        frequencies = self._postings.frequencies(ids)
        return np.log1p((self._size - frequencies + 0.5) / (frequencies + 0.5)).astype(np.float32)

    def query(self, intent: str) -> Query:
        distinct = sorted(set(tokenize(intent)))
        ids = token_ids(distinct)
        # A number that no capability mentions is a value for a parameter, and says nothing of what is wanted.
        telling = np.array([token.rstrip("*").isalpha() for token in distinct], bool)
        kept = telling | (self._postings.frequencies(ids) > 0)
        unspaced = np.array([bool(HAS_UNSPACED.match(token)) for token in distinct], bool)
        weights = self.rarity(ids[kept])
        return Query(ids[kept], weights, float(weights.sum()) or 1.0, unspaced[kept])

    def share(self, ids: Integers, among: Integers) -> float:
        """How much of these tokens, by their rarity, is among those."""
        weights = self.rarity(ids)
        return float(weights[np.isin(ids, among)].sum()) / (float(weights.sum()) or 1.0)

    def bm25(self, query: Query) -> Floats:
        return self._postings.total(query.ids, query.weights, self._postings.strengths)

    def coverage(self, query: Query) -> Floats:
        """For each capability, the share of the intent that its words account for."""
        return self._postings.total(query.ids, query.weights) / query.mass


def _normalised(counts: NDArray[np.uint8], owners: Integers, penalty: float) -> Floats:
    """Counts in one field, against that field's length."""
    lengths = np.bincount(owners, counts)
    usual = lengths.sum() / max(np.count_nonzero(lengths), 1) or 1
    divisors = (1 - penalty + penalty * lengths / usual).astype(np.float32)
    normalised: Floats = counts.astype(np.float32) / divisors[owners]
    return normalised
