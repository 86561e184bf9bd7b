"""Fuses words, vectors, tags, examples and `not_for` into one ranking.


Invariants:
- A ranker never changes. New vectors or learned examples give a new one, which shares what is unchanged.
- Every signal is on the scale of a cosine, and the score is their sum.
- A capability with no vector yet competes all the same: its similarity is estimated from its words.
- `not_for` only subtracts, and its text is not in the word index.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from agent_reach.catalog.model import Capability
from agent_reach.common.discovery import MAX_TOP_K
from agent_reach.core.search import confidence
from agent_reach.core.search.answers import Match, Ranking
from agent_reach.core.search.bm25 import Query, WordIndex
from agent_reach.core.search.entries import Entry, LearnedExample
from agent_reach.core.search.examples import Examples, Phrase, Phrases
from agent_reach.core.search.passages import MAX_TEXT
from agent_reach.core.search.postings import Floats, Integers
from agent_reach.core.search.text import normalise
from agent_reach.core.search.vectors import Packed, Space, Vectors, unpack

_RIVALS = 10

# Words count for more when something matches them well: BM25 is scaled by a root of the best BM25.
BM25_WEIGHT, BM25_ROOT = 0.0042, 0.25
MEANING_PER_COVERAGE = 0.8
NAME_BONUS = 1.0
TAG_BONUS, FULL_TAG_MASS = 0.15, 14.0  # a tag of two rare words earns it all
NOT_FOR_WEIGHT, NOT_FOR_FLOOR = 2.0, 0.3
_EMBEDDED_ENOUGH = 0.5  # with fewer vectors than this share, estimates would outnumber facts

# These three are for `confusable`.
LIKENESS = 0.75
MAX_PAIRS = 100
_COMPARED = 4


class Ranker:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._positions = {entry.name: position for position, entry in enumerate(entries)}
        self._spellings = {normalise(name): position for name, position in self._positions.items()}
        self._words = WordIndex([entry.words for entry in entries])
        self._tags = self._phrases(Phrase(owner, ids) for owner, entry in enumerate(entries) for ids in entry.tags)
        self._embed(Space(""), {})
        self._index_examples({}, ())

    def with_vectors(
        self, space: Space, vectors: Mapping[bytes, Packed], learned: Iterable[LearnedExample] = ()
    ) -> "Ranker":
        ranker = copy.copy(self)
        ranker._embed(space, vectors)
        ranker._index_examples(vectors, learned)
        return ranker

    def with_learned(self, vectors: Mapping[bytes, Packed], learned: Iterable[LearnedExample]) -> "Ranker":
        ranker = copy.copy(self)
        ranker._index_examples(vectors, learned)
        return ranker

    @property
    def uses_vectors(self) -> bool:
        return len(self.summaries) > _EMBEDDED_ENOUGH * len(self.entries)

    def rank(self, intent: str, packed_vector: Packed = b"") -> Ranking:
        """`intent` is normalised, and its vector, if it has one, is from the model of `self.space`."""
        if not self.entries:
            return Ranking()
        query = self._words.query(intent)
        vector = unpack(packed_vector) if packed_vector and self.uses_vectors else None
        coverage, bm25 = self._words.coverage(query), self._words.bm25(query)

        cosines = meaning = MEANING_PER_COVERAGE * coverage
        if vector is not None:
            cosines = self.summaries.cosines(vector)
            meaning = np.where(self.summaries.present, self.space.similarity(cosines), meaning)
        wording = BM25_WEIGHT * float(bm25.max()) ** BM25_ROOT * bm25
        meaning = meaning + self._labels(intent, query)
        if self._examples:
            meaning += self._examples.lift(query, vector, self.space, cosines, _best(meaning + wording, _RIVALS))
        if self._not_for:
            meaning -= self._objection(query, vector, meaning)

        scores = meaning + wording
        best = _best(scores, MAX_TOP_K)
        if vector is None:
            best = best[(bm25[best] > 0) | (scores[best] > 0)]
        if not len(best):
            return Ranking()
        top = best[0]
        evidence = confidence.Evidence(float(meaning[top]), float(coverage[top]), float(bm25[top]), len(self.entries))
        calibration = confidence.WORDS_ALONE if vector is None else confidence.WITH_VECTORS
        fit = calibration.fit(evidence)
        rows = zip(best.tolist(), scores[best].tolist(), calibration.shares(scores[best]).tolist(), strict=True)
        return Ranking(
            tuple(Match(self.entries[at].name, score, fit * share) for at, score, share in rows), fit, evidence
        )

    def _labels(self, intent: str, query: Query) -> Floats:
        """A bonus for repeating a whole tag, by how rare its words are, or for being a capability's very name."""
        whole = np.maximum(2 * self._tags.contained(query) - 1, 0) ** 2
        bonus = TAG_BONUS * self._tags.best(whole * np.minimum(self._tags.masses / FULL_TAG_MASS, 1))
        if intent in self._spellings:
            bonus[self._spellings[intent]] += NAME_BONUS
        return bonus

    def _objection(self, query: Query, vector: Floats | None, meaning: Floats) -> Floats:
        """By how much the intent is more like what a capability is not for than like the capability."""
        likeness = self._not_for.contained(query) ** 2
        if vector is not None:
            likeness = np.maximum(likeness, self._not_for.similarity(self._not_for.vectors.cosines(vector), self.space))
        # Capped, so that a capability's examples and tags cannot silence an objection that the intent repeats.
        own = np.clip(meaning, NOT_FOR_FLOOR, 1 - NOT_FOR_FLOOR)
        objection: Floats = NOT_FOR_WEIGHT * np.maximum(self._not_for.best(likeness) - own, 0)
        return objection

    def _embed(self, space: Space, vectors: Mapping[bytes, Packed]) -> None:
        self.space = space
        self.summaries = Vectors([vectors.get(entry.key, b"") for entry in self.entries])
        owned = list(enumerate(self.entries))
        self._written = [Phrase(at, p.ids, vectors.get(p.key, b"")) for at, entry in owned for p in entry.examples]
        self._not_for = self._phrases(
            Phrase(at, p.ids, vectors.get(p.key, b"")) for at, entry in owned for p in entry.not_for
        )

    def _index_examples(self, vectors: Mapping[bytes, Packed], learned: Iterable[LearnedExample]) -> None:
        phrases = [
            Phrase(self._positions[example.capability], example.ids, vectors.get(example.key, b""))
            for example in learned
            if example.capability in self._positions
        ]
        self._examples = Examples(self._phrases(self._written + phrases), self.summaries)

    def _phrases(self, phrases: Iterable[Phrase]) -> Phrases:
        return Phrases(list(phrases), self._words, len(self.entries))


def confusable(ranker: Ranker, capabilities: Mapping[str, Capability]) -> list[tuple[str, str, float]]:
    """The pairs of capabilities that are easily confused, each with its likeness, the likeliest first.

    Two are confused if one scores nearly as well as the other when the other's own description is the intent.
    """
    vectors = ranker.summaries.by_text()
    pairs: dict[tuple[str, str], float] = {}
    for position, entry in enumerate(ranker.entries):
        description = normalise(capabilities[entry.name].description[:MAX_TEXT])
        matches = ranker.rank(description, vectors.get(position, b"")).matches
        own = next((match.score for match in matches if match.name == entry.name), 0.0)
        for rival in matches[:_COMPARED]:
            if rival.name != entry.name and rival.score > max(LIKENESS * own, 0):
                pair = min(entry.name, rival.name), max(entry.name, rival.name)
                pairs[pair] = max(pairs.get(pair, 0), rival.score / max(own, rival.score))
    return [(*pair, pairs[pair]) for pair in sorted(pairs, key=lambda pair: -pairs[pair])[:MAX_PAIRS]]


def _best(scores: Floats, count: int) -> Integers:
    """The positions of the highest scores, best first."""
    leading = np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    return leading[np.lexsort((leading, -scores[leading]))]
