"""Short texts that belong to capabilities (tags, examples, `not_for`), matched against an intent one by one.

Examples, whether written in the catalog or learned from use, raise their capability's score:
- An example never lowers its capability.
- Capabilities with no examples are not starved. Any example resembles any intent a little, since both are requests,
  so the gain must clear a bar that grows with the share of rivals that have none. Among equals there is no bar.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agent_reach.core.search.bm25 import Query, WordIndex
from agent_reach.core.search.postings import Floats, Integers, Postings
from agent_reach.core.search.vectors import Packed, Space, Vectors, unpack

SUMMARY_WEIGHT = 2.0  # a capability's own summary counts as this many examples
OVERLAP_WEIGHT = 0.15
OVERLAP_WEIGHT_ALONE = 0.7  # where words are the only evidence
BAR = 0.3
# An intent that all but repeats an example is settled by it, whatever its rivals.
REPEAT, REPEAT_WEIGHT = 0.75, 2.5


@dataclass(frozen=True, slots=True)
class Phrase:
    owner: int  # the capability's position
    ids: Integers  # distinct tokens
    vector: Packed = b""


class Phrases:
    """Each measure gives one number for each phrase, and `best` reduces those to one for each capability."""

    def __init__(self, phrases: Sequence[Phrase], words: WordIndex, capabilities: int) -> None:
        self.owners = np.array([phrase.owner for phrase in phrases], np.int64)
        self.vectors = Vectors([phrase.vector for phrase in phrases])
        self._postings = Postings([phrase.ids for phrase in phrases])
        masses = np.bincount(self._postings.documents, words.rarity(self._postings.ids), len(phrases))
        self.masses: Floats = np.maximum(masses, 1e-6).astype(np.float32)
        self._capabilities = capabilities

    def __len__(self) -> int:
        return len(self.owners)

    def contained(self, query: Query) -> Floats:
        """The share of the phrase that the intent repeats."""
        return self._postings.total(query.ids, query.weights) / self.masses

    def overlap(self, query: Query) -> Floats:
        """1 when the phrase and the intent have the same words, and 0 when they share none."""
        scale: Floats = np.sqrt(self.masses * query.mass)
        return self._postings.total(query.ids, query.weights) / scale

    def similarity(self, cosines: Floats, space: Space) -> Floats:
        similarity: Floats = np.minimum(space.similarity(cosines), 1) * self.vectors.present
        return similarity

    def best(self, values: Floats) -> Floats:
        best = np.zeros(self._capabilities, np.float32)
        np.maximum.at(best, self.owners, values.astype(np.float32))
        return best


class Examples:
    def __init__(self, phrases: Phrases, summaries: Vectors) -> None:
        self._phrases = phrases
        self._has_examples = np.bincount(phrases.owners, minlength=len(summaries.present)) > 0
        # A capability's blend is the weighted sum of its vectors. Only its length is needed in advance.
        own = summaries.by_text() if len(phrases.vectors) else {}
        blends: dict[int, Floats] = {}
        for phrase, vector in phrases.vectors.by_text().items():
            if (owner := int(phrases.owners[phrase])) in own:
                blend = blends[owner] if owner in blends else np.float32(SUMMARY_WEIGHT) * unpack(own[owner])
                blends[owner] = blend + unpack(vector)
        self._blended = np.array(list(blends), np.int64)
        self._lengths = np.array([np.linalg.norm(blend) for blend in blends.values()], np.float32)

    def __len__(self) -> int:
        return len(self._phrases)

    def lift(
        self, query: Query, vector: Floats | None, space: Space, summary_cosines: Floats, rivals: Integers
    ) -> Floats:
        """What each capability's score gains. `rivals` are those that lead without examples."""
        closest = overlap = self._phrases.best(self._phrases.overlap(query))
        gain = OVERLAP_WEIGHT_ALONE * overlap
        if vector is not None:
            cosines = self._phrases.vectors.cosines(vector)
            own = summary_cosines[self._blended]
            sums = np.bincount(self._phrases.owners, cosines, len(gain))[self._blended]
            blended = ((sums + SUMMARY_WEIGHT * own) / self._lengths).astype(np.float32)
            gain[self._blended] = (
                space.similarity(blended) - space.similarity(own) + OVERLAP_WEIGHT * overlap[self._blended]
            )
            closest = np.maximum(overlap, self._phrases.best(self._phrases.similarity(cosines, space)))
        bar = BAR * (1 - float(self._has_examples[rivals].mean()))
        lift: Floats = np.maximum(gain - bar, 0) + REPEAT_WEIGHT * np.maximum(closest - REPEAT, 0)
        return lift
