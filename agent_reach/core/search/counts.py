"""A passage's words in a form that can be stored. It needs no numpy, so that the process that reads files is small."""

from array import array
from collections import Counter
from typing import NamedTuple
from zlib import crc32

from agent_reach.core.search.tokenizer import tokenize


class WordCounts(NamedTuple):
    ids: bytes  # 32 bits for each distinct token, which are the same in every process
    counts: bytes  # one for each


def count_words(heading: str, text: str) -> WordCounts:
    """A word of the heading counts once, however often the file's name and titles repeat it."""
    counts = Counter(tokenize(text))
    counts.update(set(tokenize(heading)))
    ids = array("I", [crc32(token.encode()) for token in counts])
    return WordCounts(ids.tobytes(), bytes([min(count, 255) for count in counts.values()]))
