"""What a model is shown: whole passages with their sources, and what could not be searched where that matters."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from agent_reach.catalog.results import ResultSpec
from agent_reach.common.exact_json import JsonObject, encode
from agent_reach.connectors.documents.spec import format_of
from agent_reach.connectors.documents.store import TABLE_HEADER, Passage
from agent_reach.connectors.files.paths import Location
from agent_reach.core.results.tokens import estimate, fits
from agent_reach.core.search.tokenizer import tokenize

MAX_FILES_NAMED = 3
_LEAST_OVERLAP = 5  # characters; less may be chance
_SENTENCE_END = re.compile(r"(?<=[.!?;]\s)|(?<=[。！？；，])|(?<=\|\n)|(?<=\n\n)|(?<=\n)(?=[-*] )")
_TABLE_HEADER = re.compile(TABLE_HEADER)
_SPARE_TOKENS = 55  # for the outcome's line that names its source, and for what redaction adds


class Source(NamedTuple):
    """A passage, or several that follow one another, with the numbers under which the first and last are stored."""

    path: str
    first: int
    last: int
    passage: Passage

    def record(self) -> JsonObject:
        page = {"page": self.passage.page} if self.passage.page else {}
        return {"path": _shown(self.path), **page, "heading": self.passage.heading, "text": self.passage.text}

    def with_text(self, text: str) -> "Source":
        return self._replace(passage=self.passage._replace(text=text))

    def leads_into(self, other: "Source") -> bool:
        ours, theirs = ((each.path, each.passage.heading, each.passage.page) for each in (self, other))
        return self.last + 1 == other.first and ours == theirs


def distinct(sources: Iterable[Source]) -> list[Source]:
    """A copy of a passage, as a linked or duplicated file gives, would only take the place of another."""
    first: dict[str, Source] = {}
    for source in sources:
        first.setdefault(source.passage.to_embed, source)
    return list(first.values())


def gap_records(query: str, problems: Mapping[str, str], unread: int, *, is_answered: bool) -> list[JsonObject]:
    """A file is named if its name has a word of the query. Failing that, any is if nothing searched comes close."""
    words = {token for token in tokenize(query) if len(token) > 1 and not token.endswith("*")}
    named = [path for path in problems if not words.isdisjoint(_name(path).words)]
    relevant = named or ([] if is_answered else list(problems))
    relevant.sort(key=lambda path: (-len(words & _name(path).words), _name(path).is_unsupported, path))
    records = [_gap(path, f"{_sentence(problems[path])}.") for path in relevant[:MAX_FILES_NAMED]]
    if len(problems) > len(records) and (len(relevant) > len(records) or not is_answered):
        records.append(_gap("", f"Other files that cannot be read: {len(problems) - len(records):,}."))
    if unread:
        records.append(_gap("", f"Files that are still being read: {unread:,}. Search again shortly."))
    return records


class _Name(NamedTuple):
    words: frozenset[str]
    is_unsupported: bool


@lru_cache(maxsize=10_000)
def _name(path: str) -> _Name:
    return _Name(frozenset(tokenize(path.rpartition(".")[0] or path)), format_of(path) is None)


def token_budget(spec: ResultSpec) -> int:
    return spec.max_tokens - _SPARE_TOKENS - sum(estimate(f"\nNext: {step}".encode()) for step in spec.next_steps)


def fitted(query: str, sources: Sequence[Source], gaps: Sequence[JsonObject], tokens: int) -> list[JsonObject]:
    """Whole passages while they fit, then the best parts of others. Nothing is then left for the gate to trim."""

    def fit(shown: Sequence[Source]) -> bool:
        return fits(encode([*map(Source.record, shown), *gaps]), tokens)

    shown: list[Source] = []
    for source in sources:
        if fit(more := _added(shown, source)):
            shown = more
            continue
        room = tokens - estimate(encode([*map(Source.record, [*shown, source.with_text("……")]), *gaps]))
        if room > 0 and (part := _excerpt(source.passage.text, query, room)):
            more = [*shown, source.with_text(part)._replace(first=-1, last=-1)]  # nothing is joined to a part
            shown = more if fit(more) else shown
        shown = shown or [source]
    return [*map(Source.record, shown), *gaps]


def _added(shown: Sequence[Source], new: Source) -> list[Source]:
    """A passage that continues one already shown is joined to it, so that their overlap is said once."""
    for at, old in enumerate(shown):
        for before, after in ((old, new), (new, old)):
            if before.leads_into(after):
                joined = before.with_text(_joined(before.passage.text, after.passage.text))._replace(last=after.last)
                return [*shown[:at], joined, *shown[at + 1 :]]
    return [*shown, new]


def _joined(before: str, after: str) -> str:
    if (header := _TABLE_HEADER.match(after)) and header[0] in before and before.endswith("|"):
        after = after[header.end() :]
    overlaps = (size for size in range(len(after), _LEAST_OVERLAP, -1) if before.endswith(after[:size]))
    return before + after[overlap:] if (overlap := next(overlaps, 0)) else f"{before}\n{after}"


def _excerpt(text: str, query: str, tokens: int) -> str:
    """The run of sentences that fits and has the most words of the query. It is empty if none has any."""
    sentences, wanted = _SENTENCE_END.split(text), set(tokenize(query))
    sizes = [estimate(encode(sentence)) for sentence in sentences]
    matched = [wanted.intersection(tokenize(sentence)) for sentence in sentences]
    best, most = "", 0
    for start in range(len(sentences)):
        end = start + bisect_right(list(accumulate(sizes[start:])), tokens)
        if (count := len(set().union(*matched[start:end]))) > most:
            best, most = "…" * (start > 0) + "".join(sentences[start:end]).strip() + "…" * (end < len(sentences)), count
    return best


def _gap(path: str, text: str) -> JsonObject:
    return {"path": _shown(path) if path else "", "heading": "Not searched", "text": text, "not_searched": True}


def _sentence(problem: str) -> str:
    """The cause without its remedy, which is for the operator."""
    cause = problem.partition(". ")[0]
    return cause[0].upper() + cause[1:]


def _shown(path: str) -> str:
    return str(Location(Path(), Path(path)))
