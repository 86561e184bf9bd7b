"""A capability or a learned intent, analysed once and then reused by every index that holds it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.bm25 import Words
from agent_reach.core.search.operations import Operation
from agent_reach.core.search.postings import Integers, token_ids
from agent_reach.core.search.text import normalise
from agent_reach.core.search.tokenizer import tokenize
from agent_reach.core.search.vectors import Packed, pack, unpack


@dataclass(frozen=True, slots=True)
class Passage:
    key: bytes  # of its vector
    ids: Integers


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    key: bytes  # of its own vector, which is the mean of its views' vectors
    views: tuple[bytes, ...]
    operation: Operation
    words: Words
    tags: tuple[Integers, ...]
    examples: tuple[Passage, ...]
    not_for: tuple[Passage, ...]

    @classmethod
    def of(cls, name: str, capability: Capability) -> "Entry":
        words = Words.of(name, capability)
        views = tuple(map(passages.key_of, passages.views(name, capability)))
        examples, not_for = map(normalise, capability.examples), map(normalise, capability.not_for)
        return cls(
            name,
            passages.key_of(b"".join(views).hex()),
            views,
            Operation.of(name, capability),
            words,
            tuple(map(_distinct_ids, capability.tags)),
            tuple(Passage(passages.key_of(text), _distinct_ids(text)) for text in examples),
            tuple(Passage(passages.key_of(text), _foreign_ids(text, words)) for text in not_for),
        )

    def keys(self, vectors: Container[bytes]) -> list[bytes]:
        """Those of the vectors that it needs. Its own vector, once that is among `vectors`, stands for its views."""
        own = (self.key,) if self.key in vectors else self.views
        return [*own, *(passage.key for passage in (*self.examples, *self.not_for))]

    def is_embedded(self, vectors: Container[bytes]) -> bool:
        return self.key in vectors or all(key in vectors for key in self.views)

    def vector(self, vectors: Mapping[bytes, Packed]) -> Packed:
        """Its own, or the mean of as many of its views as have been embedded."""
        if self.key in vectors:
            return vectors[self.key]
        embedded = [unpack(vector) for key in self.views if (vector := vectors.get(key))]
        return pack(np.sum(embedded, axis=0)) if embedded else b""


@dataclass(frozen=True, slots=True)
class LearnedExample:
    """An intent that a capability served."""

    capability: str
    key: bytes  # of its vector
    ids: Integers

    @classmethod
    def of(cls, capability: str, intent: str) -> "LearnedExample":
        return cls(capability, passages.key_of(intent), _distinct_ids(intent))


def _distinct_ids(text: str) -> Integers:
    return token_ids(set(tokenize(text)))


def _foreign_ids(text: str, words: Words) -> Integers:
    """In "not for searching tickets", it is "searching" that rules a ticket tool out."""
    ids = _distinct_ids(text)
    foreign = np.setdiff1d(ids, words.heading_ids)
    return foreign if len(foreign) else ids
