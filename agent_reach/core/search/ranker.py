"""Fuses words, vectors, verbs, tags, examples and `not_for` into one ranking.

Invariants:
- A ranker never changes. New vectors or learned examples give a new one, which shares what is unchanged.
- Every signal is on the scale of a cosine, and the score is their sum.
- A capability with no vector yet competes all the same: its similarity is estimated from its words.
- A read has no confidence for an intent that surely asks for a change.
- `not_for` only subtracts, and its text is not in the word index.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.catalog.model import Capability
from agent_reach.common.discovery import MAX_TOP_K
from agent_reach.core.search.answers import Match, Ranking
from agent_reach.core.search.bm25 import Query, WordIndex
from agent_reach.core.search.confidence import CALIBRATIONS, Basis, Evidence
from agent_reach.core.search.entries import Entry, LearnedExample
from agent_reach.core.search.examples import Examples, Phrase, Phrases
from agent_reach.core.search.operations import WEIGHTS, Operations, stems
from agent_reach.core.search.passages import MAX_TEXT
from agent_reach.core.search.postings import Floats, Integers, token_ids
from agent_reach.core.search.text import normalise, without_values
from agent_reach.core.search.tokenizer import tokenize
from agent_reach.core.search.vectors import Packed, Space, Vectors, unpack
from agent_reach.core.search.verbs import COMMON_VERBS, Wanted, wanted_by

_RIVALS = 10

# Words count for more when something matches them well: BM25 is scaled by a root of the best BM25.
BM25_WEIGHT, BM25_ROOT = 0.0042, 0.25
MEANING_PER_COVERAGE = 0.8
NAME_BONUS = 1.0
TAG_BONUS, FULL_TAG_MASS = 0.15, 14.0  # a tag of two rare words earns it all
NOT_FOR_WEIGHT, NOT_FOR_FLOOR = 2.0, 0.3
IN_DOCUMENTS = 0.55  # the chance that documents answer a question that no capability fits: enough to be offered
_FEW = 30  # capabilities, which are seldom so alike that a question resembles the wrong one
_SEARCHES_OFFERED = 3
_VOUCHED = 0.14  # what a whole tag of rare words earns, or an example that the intent all but repeats
_SETTLED = 0.9  # the fit of an intent that repeats an example, however little else it shares with the capability
_VERB_IDS = token_ids(tokenize(COMMON_VERBS))
_EMBEDDED_ENOUGH = 0.5  # with fewer vectors than this share, estimates would outnumber facts

# These three are for `confusable`.
LIKENESS = 0.75
MAX_PAIRS = 100
_COMPARED = 4


class Ranker:
    weights, calibrations = WEIGHTS, CALIBRATIONS  # a benchmark that fits them sets its own

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._positions = {entry.name: position for position, entry in enumerate(entries)}
        self._spellings = {normalise(name): position for name, position in self._positions.items()}
        self._words = WordIndex([entry.words for entry in entries])
        self._operations = Operations([entry.operation for entry in entries])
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
        wanted = wanted_by(intent, self._operations.verbs)
        spelled_out = self._operations.words_to_match(intent, wanted)
        query = self._words.query(spelled_out)
        vector = unpack(packed_vector) if packed_vector and self.uses_vectors else None
        coverage, bm25 = self._words.coverage(query), self._words.bm25(query)

        cosines = meaning = MEANING_PER_COVERAGE * coverage
        if vector is not None:
            cosines = self.summaries.cosines(vector)
            meaning = np.where(self.summaries.present, self.space.similarity(cosines), meaning)
        wording = BM25_WEIGHT * float(bm25.max()) ** BM25_ROOT * bm25
        vouched = self._labels(intent, query)
        if self._examples:
            rivals = _best(meaning + vouched + wording, _RIVALS)
            vouched += self._examples.lift(query, vector, self.space, cosines, rivals)
        meaning = meaning + vouched
        if self._not_for:
            meaning -= self._objection(query, vector, meaning)

        mismatch = np.einsum("i,ij->j", self.weights, self._operations.mismatches(spelled_out, wanted))
        scores = meaning + wording - mismatch
        best = _best(scores, MAX_TOP_K)
        if vector is None:
            best = best[(bm25[best] > 0) | (meaning[best] > 0)]
        ranking = Ranking()
        if len(best):
            # A read that an example or a tag vouches for is taken at its word.
            able = np.array([vouched[at] > _VOUCHED or not self._operations.cannot(at, wanted) for at in best])
            if self._operations.has_actions:
                order = np.argsort(~able, kind="stable")
                best, able = best[order], able[order]
            top = int(best[0])
            evidence = self._evidence(
                top, intent, query, wanted, vector is not None, float(meaning[top]), float(bm25[top])
            )
            ranking = self._ranking(best, scores[best], able, evidence, float(vouched[top]))
        return self._with_documents(ranking, scores) if wanted.may_ask else ranking

    def _evidence(
        self, at: int, intent: str, query: Query, wanted: Wanted, has_vector: bool, meaning: float, bm25: float
    ) -> Evidence:
        entry, plain = self.entries[at], without_values(intent)
        shared = np.isin(query.ids, entry.words.ids)
        if query.weights[shared & query.unspaced].sum() > query.weights[shared & ~query.unspaced].sum():
            basis = Basis.CHARACTERS
        elif not has_vector:
            basis = Basis.WORDS
        else:
            has_near_misses = len(self.entries) > _FEW or bool(wanted.verb)
            basis = Basis.OPERATIONS if self._operations.is_api and has_near_misses else Basis.TOOLS
        if np.isin(query.ids[shared], _VERB_IDS).all():  # "get" or "list" alone is no sign of a fit
            meaning -= 0 if has_vector else MEANING_PER_COVERAGE * float(query.weights[shared].sum()) / query.mass
            shared[:], bm25 = False, 0.0
        labels = [token_ids(set(tokenize(entry.operation.title))), *entry.tags, *(each.ids for each in entry.examples)]
        subject = token_ids(stems(wanted.subject))
        return Evidence(
            basis,
            meaning,
            coverage=float(query.weights[shared].sum()) / query.mass,
            repeated=max(self._words.share(ids, query.ids) for ids in labels),
            unexplained=float(np.isin(subject, entry.words.heading_ids, invert=True).mean()) if len(subject) else 0.0,
            other_verb=float(bool(wanted.verb) and not wanted.effect & entry.operation.effect),
            diluted=meaning * math.sqrt(1 - len(plain) / max(len(intent), 1)),
            bm25=math.log1p(bm25),
            length=math.log(query.mass),
            capabilities=math.log(len(self.entries)),
        )

    def _ranking(
        self, best: Integers, scores: Floats, able: NDArray[np.bool_], evidence: Evidence, vouched: float
    ) -> Ranking:
        """`able` tells which of the best could do what is wanted. The others are named, with no confidence."""
        calibration, confidences = self.calibrations[evidence.basis], np.zeros(len(best))
        fit = max(calibration.fit(evidence), min(vouched, _SETTLED)) if able[0] else 0.0
        if fit:
            confidences[able] = fit * calibration.shares(scores[able])
        rows = zip(best.tolist(), scores.tolist(), confidences.tolist(), strict=True)
        matches = tuple(Match(self.entries[at].name, score, confidence) for at, score, confidence in rows)
        return Ranking(matches, fit, evidence, cannot=not able[0])

    def _with_documents(self, ranking: Ranking, scores: Floats) -> Ranking:
        """A search's description cannot say all that its documents hold, so it gets a part of what doubt is left."""
        searches = sorted(self._operations.document_searches, key=lambda at: -scores[at])[:_SEARCHES_OFFERED]
        if not searches:
            return ranking
        left = IN_DOCUMENTS * (1 - ranking.fit)
        matches = {match.name: match for match in ranking.matches}
        for at, share in zip(searches, self.calibrations[Basis.TOOLS].shares(scores[searches]).tolist(), strict=True):
            name = self.entries[at].name
            own = matches[name].confidence if name in matches else 0.0
            matches[name] = Match(name, float(scores[at]), own + left * share)
        ordered = sorted(matches.values(), key=lambda match: -match.confidence)[:MAX_TOP_K]
        is_same = ranking.matches and ordered[0].name == ranking.matches[0].name
        return Ranking(tuple(ordered), ranking.fit + left, ranking.evidence if is_same else None)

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
        self.summaries = Vectors([entry.vector(vectors) or b"" for entry in self.entries])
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
