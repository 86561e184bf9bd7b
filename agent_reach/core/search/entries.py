"""A capability or a learned intent, analysed once and then reused by every index that holds it."""

from dataclasses import dataclass

import numpy as np

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.bm25 import Words
from agent_reach.core.search.postings import Integers, token_ids
from agent_reach.core.search.tokenizer import tokenize


@dataclass(frozen=True, slots=True)
class Passage:
    key: bytes  # of its vector
    ids: Integers


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    key: bytes  # of its summary's vector
    words: Words
    tags: tuple[Integers, ...]
    examples: tuple[Passage, ...]
    not_for: tuple[Passage, ...]

    @classmethod
    def of(cls, name: str, capability: Capability) -> "Entry":
        words = Words.of(name, capability)
        summary, *texts = passages.to_embed(name, capability)
        examples, not_for = texts[: len(capability.examples)], texts[len(capability.examples) :]
        return cls(
            name,
            passages.key_of(summary),
            words,
            tuple(map(_distinct_ids, capability.tags)),
            tuple(Passage(passages.key_of(text), _distinct_ids(text)) for text in examples),
            tuple(Passage(passages.key_of(text), _foreign_ids(text, words)) for text in not_for),
        )

    @property
    def keys(self) -> list[bytes]:
        return [self.key, *(passage.key for passage in (*self.examples, *self.not_for))]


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
