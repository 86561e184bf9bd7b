"""Splits text into the tokens that are matched.

Each word gives an exact token and a looser one: its stem and its first letters (`crypto` finds `cryptocurrency`), or,
in Chinese, pairs of characters and single ones. An exact match therefore counts twice.
"""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

from agent_reach.core.search.text import HUMP, UNSPACED

_PREFIX_LETTERS = 4
_WORD = re.compile(rf"([{UNSPACED}]+)|([^\W_{UNSPACED}]+)")

# Grammar and politeness. Words that can tell two tools apart (on, off, up, down, all, not) are absent on purpose.
STOP_WORDS = frozenset(
    """
    a able about also am an and any are as assist at be because been being both but by can could d did do does doing
    don during each for from further give had has have having he hello help her here hers hey hi him his how i if in
    into is it its itself just kindly know like ll looking m me more most my myself need now of or other our ours own
    please possible provide re really s she should so some specific specifically such t tell than thank thanks that
    the their them then there these they this those through to too us use using ve very want was we were what when
    where which while who whom why will with wondering would you your yours
    """.split()  # noqa: SIM905
)
_STOP_CHARACTERS = frozenset("的了吗呢吧啊我你您请帮想是个一下和在")

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()  # a stemmer keeps state between calls


def tokenize(text: str) -> list[str]:
    found: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        found += _character_tokens(unspaced) if unspaced else _word_tokens(word)
    return found


def _character_tokens(run: str) -> list[str]:
    pairs = [run[start : start + 2] for start in range(len(run) - 1)]
    return [token for token in (*pairs, *run) if not _STOP_CHARACTERS.issuperset(token)]


@lru_cache(maxsize=16_384)
def _word_tokens(word: str) -> tuple[str, ...]:
    parts = [part.casefold() for part in HUMP.split(word)]
    found = []
    for part in parts:
        if part not in STOP_WORDS:
            stem = _stem(part)
            found += [stem, stem[:_PREFIX_LETTERS] + "*"] if stem.isalpha() else [stem]
    if len(parts) == 2:
        found.append(_stem(word.casefold()))  # `GitHub` is also typed `github`
    return tuple(found)


def _stem(word: str) -> str:
    with _stemmer_lock:
        return str(_stemmer.stemWord(word))
