"""A capability or a learned intent, analysed once and then reused by every index that holds it."""

from collections.abc import Iterable, Mapping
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
    views: bytes  # their keys, joined
    operation: Operation
    words: Words
    tags: tuple[Integers, ...]
    examples: tuple[Passage, ...]
    not_for: tuple[Passage, ...]

    @classmethod
    def of(cls, name: str, capability: Capability) -> "Entry":
        words = Words.of(name, capability)
        views = b"".join(map(passages.key_of, passages.views(name, capability)))
        examples, not_for = map(normalise, capability.examples), map(normalise, capability.not_for)
        return cls(
            name,
            passages.key_of(views.hex()),
            views,
            Operation.of(name, capability),
            words,
            tuple(map(_distinct_ids, capability.tags)),
            tuple(Passage(passages.key_of(text), _distinct_ids(text)) for text in examples),
            tuple(Passage(passages.key_of(text), _foreign_ids(text, words)) for text in not_for),
        )

    @property
    def keys(self) -> list[bytes]:
        return [self.key, *(passage.key for passage in (*self.examples, *self.not_for))]

    def vector(self, vectors: Mapping[bytes, Packed]) -> Packed | None:
        """Its own, which is made from its views' if `vectors` lacks it. None until all of those have been embedded."""
        if self.key in vectors:
            return vectors[self.key]
        views = [
            vectors.get(self.views[at : at + passages.KEY_BYTES])
            for at in range(0, len(self.views), passages.KEY_BYTES)
        ]
        if None in views:
            return None
        readable = [unpack(view) for view in views if view]
        return pack(np.sum(readable, axis=0)) if readable else b""


def vectors_of(entries: Iterable[Entry], embedded: Mapping[bytes, Packed]) -> dict[bytes, Packed]:
    """The vectors that ranking needs, from those of the entries' texts. Views need not be kept after this."""
    found = (
        (key, entry.vector(embedded) if key is entry.key else embedded.get(key))
        for entry in entries
        for key in entry.keys
    )
    return {key: vector for key, vector in found if vector is not None}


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
