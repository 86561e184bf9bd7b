"""Cuts a document into passages of which three or four fit a default result, in any language."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import PurePath

from semantic_text_splitter import TextSplitter

from agent_reach.connectors.documents.formats import Document
from agent_reach.connectors.documents.store import TABLE_HEADER, Passage
from agent_reach.core.results.tokens import estimate, shorten
from agent_reach.core.search.counts import WordCounts, count_words

PASSAGE_TOKENS = 220
_OVERLAP = 0.25  # so that a short sentence at an edge is found with what follows it
_HEADING_TOKENS, _TABLE_HEADER_TOKENS, _KEYWORD_TOKENS = 40, 60, 100
_SEARCHED_HEADING = 500  # characters

_WRAP = re.compile(r"(?<=[^\n|])\n(?=[^\W\d]|\d+[^\d.)])")  # a line break that starts no list item or row
_TABLE = re.compile(rf"^({TABLE_HEADER})(?:\|.*(?:\n|$))+", re.MULTILINE)


def passages_of(document: Document, path: str) -> Iterator[tuple[Passage, WordCounts]]:
    name = PurePath(path)
    labels = f"{name.with_suffix('')} {shorten(document.keywords, _KEYWORD_TOKENS)}"
    for section in document.sections:
        heading = _heading(document.title, section.headings) or name.stem
        words = " ".join((labels, *(part[:_SEARCHED_HEADING] for part in (document.title, *section.headings))))
        for text in _split(section.text):
            yield Passage(heading, text, section.page), count_words(words, text)


def _heading(title: str, headings: tuple[str, ...]) -> str:
    """Such as `Refunds > Exceptions`. A long one loses its outer parts first."""
    if headings and headings[0].casefold() in title.casefold():
        title = ""
    parts = [" ".join(part.split()) for part in (title, *headings) if part.strip()]
    while len(parts) > 1 and estimate(" > ".join(parts).encode()) > _HEADING_TOKENS:
        del parts[0]
    return shorten(" > ".join(parts), _HEADING_TOKENS)


def _split(text: str) -> Iterator[str]:
    capacity = PASSAGE_TOKENS * len(text) // max(estimate(text.encode()), 1)
    splitter = TextSplitter(max(capacity, 1), overlap=int(capacity * _OVERLAP))
    tables = list(_TABLE.finditer(text))
    # The splitter would rather cut at the end of a line than at the end of a sentence, so it sees no wrapped lines.
    for start, piece in splitter.chunk_indices(_WRAP.sub(" ", text)):
        yield _table_header(tables, start) + text[start : start + len(piece)]


def _table_header(tables: list[re.Match[str]], start: int) -> str:
    """Rows mean little without the names of their columns."""
    before = bisect_left(tables, start, key=re.Match.start)
    if before and (table := tables[before - 1]).end(1) <= start < table.end():
        return table[1] if estimate(table[1].encode()) <= _TABLE_HEADER_TOKENS else ""
    return ""
