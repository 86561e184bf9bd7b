"""Ranks passages of documents by BM25 and by vectors.

An index is a list of shards, which never change, so a changed file costs only the shard that held it.
A passage with no vector yet competes all the same: its similarity is estimated from its words.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from agent_reach.core.search.counts import WordCounts, count_words
from agent_reach.core.search.postings import Floats, Integers, Postings
from agent_reach.core.search.vectors import RELATED, Packed, Space, Vectors, unpack

SATURATION, LENGTH_PENALTY = 0.9, 0.4  # BM25's k1 and b
USUAL_LENGTH = 130  # tokens; a constant, so that a passage's score does not depend on its shard
MEANING_WEIGHT = 0.8  # against BM25 as a share of what a passage with every word of the query gets
MEANING_PER_COVERAGE = 0.6
NEIGHBOUR_WEIGHT = 0.3  # a passage often relies on the one before it to name its subject
LEAST_MEANING = 0.25  # for a passage that has no word of the query
LEAST_SHARE = 0.35  # of the best score
_SURE_COVERAGE = 0.6
_SMALLEST_CORPUS = 50  # among a few passages, BM25 would take a word that most hold to say nothing
# Chinese words that ask, as "what" and "who" do. Documents seldom hold them, so BM25 would take them for telling ones.
_ASKING = re.compile("为什么|什么时候|什么样?|怎么样?|怎样|如何|为何|哪[一个些里儿种]*|多少|多久|是否|谁")


@dataclass(frozen=True)
class Shard:
    files: Sequence[str]
    owners: Integers  # each passage's position in `files`
    rows: Integers  # the number by which each passage is stored
    postings: Postings
    model: str = ""
    vectors: Vectors = field(default_factory=lambda: Vectors([]))
    unembedded: Sequence[int] = ()  # the rows that `model` has not seen

    @classmethod
    def of(cls, files: dict[str, dict[int, WordCounts]]) -> Self:
        """Takes each file's passages, by the numbers under which they are stored."""
        words = [each for passages in files.values() for each in passages.values()]
        counts = np.frombuffer(b"".join(each.counts for each in words), np.uint8).astype(np.float32)
        lengths = np.array([sum(each.counts) for each in words], np.float32)
        penalties = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * lengths / USUAL_LENGTH)
        strengths = counts * (SATURATION + 1) / (counts + np.repeat(penalties, [len(each.counts) for each in words]))
        return cls(
            list(files),
            np.repeat(np.arange(len(files), dtype=np.int32), [len(passages) for passages in files.values()]),
            np.array([row for passages in files.values() for row in passages], np.int64),
            Postings([np.frombuffer(each.ids, np.int32) for each in words], strengths.astype(np.float32)),
        )

    def __len__(self) -> int:
        return len(self.rows)


class Hit(NamedTuple):
    score: float
    file: str
    row: int
    is_close: bool  # whether it has most of the query's words, or its meaning


def search(
    shards: Sequence[Shard],
    query: str,
    count: int,
    *,
    space: Space | None = None,
    vector: Packed = b"",
    within: Callable[[str], bool] | None = None,
) -> list[Hit]:
    """The best passages of the files that are `within`, best first. `vector` is the query's, in `space`."""
    ids = np.frombuffer(count_words("", _ASKING.sub(" ", query)).ids, np.int32)
    frequencies = sum((shard.postings.frequencies(ids) for shard in shards), np.zeros(len(ids)))
    size = max(sum(map(len, shards)), _SMALLEST_CORPUS)
    rarity = np.log1p((size - frequencies + 0.5) / (frequencies + 0.5))
    weights = (rarity / (rarity.sum() or 1)).astype(np.float32)

    hits = []
    for shard in shards:
        coverage = shard.postings.total(ids, weights)
        meaning = _meaning(shard, coverage, space, vector)
        scores = shard.postings.total(ids, weights, shard.postings.strengths) + MEANING_WEIGHT * meaning
        scores += NEIGHBOUR_WEIGHT * _best_neighbour(scores, shard.owners)
        wanted = (coverage > 0) | (meaning > LEAST_MEANING)
        if within:
            wanted &= np.array([within(file) for file in shard.files], bool)[shard.owners]
        found = np.flatnonzero(wanted)
        for at in found[np.argsort(-scores[found], kind="stable")[:count]].tolist():
            is_close = bool(coverage[at] > _SURE_COVERAGE or meaning[at] > RELATED)
            hits.append(Hit(float(scores[at]), shard.files[shard.owners[at]], int(shard.rows[at]), is_close))
    hits.sort(key=lambda hit: (-hit.score, hit.file, hit.row))
    return [hit for hit in hits[:count] if hit.score >= LEAST_SHARE * hits[0].score]


def _best_neighbour(scores: Floats, owners: Integers) -> Floats:
    """For each passage, the better score of the two beside it in its file."""
    best, same_file = np.zeros_like(scores), owners[1:] == owners[:-1]
    best[1:] = scores[:-1] * same_file
    best[:-1] = np.maximum(best[:-1], scores[1:] * same_file)
    return best


def _meaning(shard: Shard, coverage: Floats, space: Space | None, vector: Packed) -> Floats:
    estimate = np.float32(MEANING_PER_COVERAGE) * coverage
    if not (vector and space and space.model == shard.model):
        return estimate
    similarity = np.maximum(space.similarity(shard.vectors.cosines(unpack(vector))), 0)
    return np.where(shard.vectors.present, similarity, estimate)
