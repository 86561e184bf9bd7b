"""Compares what an intent wants done, and to what, with what each capability does.

The weights are on the scale of a cosine. `benchmarks/resolve/calibrate.py` fits them, and shows what they score on an
API that was left out of the fit.
"""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.groups import resources
from agent_reach.core.search.postings import Floats, Integers, Postings, token_ids
from agent_reach.core.search.text import without_values
from agent_reach.core.search.tokenizer import STOP_WORDS, tokenize
from agent_reach.core.search.verbs import COMMON_VERBS, PLAIN_CHANGES, Effect, Wanted, done_by, said_of, words_of

# For the rows of `Operations.mismatches`.
WEIGHTS = np.array([0.15, 0.13, 0.12, 0.05, 0.11, 0.13], np.float32)

_TITLES_READ = 1_500  # of a larger catalog, a sample shows which phrases are usual
_SHORTEST_NOUN = 3  # letters of a word's beginning that a path may have in its place, as `org` stands for more
_DOCUMENTS = (
    r"(?:documents|documentation|docs|handbook|knowledge.?base|passages|help cent(?:er|re)|faqs?|manuals?|wiki)"
)
_DOCUMENT_SEARCH = re.compile(
    rf"\b(?:search(?:es)?|finds?|looks? up|query|queries) (?:\S+ ){{0,5}}{_DOCUMENTS}\b|\b{_DOCUMENTS} search\b"
    r"|(?:搜索|检索|查找).{0,8}(?:文档|知识库|手册)|(?:文档|知识库|手册).?(?:搜索|检索|查找)"
)
_SHORT_FORM = re.compile(r"\b([a-z]{2,5})_[a-zA-Z]*\d|\b([a-z]{2}|[^\Waeiouy\d_]{3})s?\b")
_MANY = re.compile(r"(?:\w+ )?(?:list|all)\b")
_FIRST_PERSON = re.compile(r"\b(?:my|mine|myself|am i)\b")
_NO_NOUNS = token_ids(())
_SHORT_WORDS = STOP_WORDS | {"go", "id", "no", "ok", "on", "up", "vs"}


@dataclass(frozen=True, slots=True)
class Operation:
    effect: Effect
    title: str  # lower-case words
    verbs: tuple[str, str]  # the first words of its description and of its own name
    nouns: Integers  # of its HTTP path
    last_noun: Integers  # those of the last segment, which names what it works on
    is_on_one: bool  # its path ends in a placeholder, and it does not speak of a list
    says_it_reads: bool
    may_read: bool  # false for a change, and for a query that says that it makes something, such as a draft
    searches_documents: bool

    @classmethod
    def of(cls, name: str, capability: Capability) -> "Operation":
        segments, said = resources(capability), said_of(name, capability)
        nouns = stems(" ".join(segments))
        effect, title = done_by(name, capability), passages.title(name, capability).lower()
        verbs = title.partition(" ")[0].removesuffix("s"), " ".join(words_of(name.rpartition(".")[2])[:1])
        ends_in_an_id = bool(nouns) and capability.request["path"].endswith("}")
        return cls(
            effect,
            title,
            (sys.intern(verbs[0]), sys.intern(verbs[1])),
            token_ids(nouns) if nouns else _NO_NOUNS,
            token_ids(stems(segments[-1])) if nouns else _NO_NOUNS,
            is_on_one=ends_in_an_id and "list" not in f"{name.lower()} {title}",
            says_it_reads=said is Effect.READ or bool(nouns),
            may_read=effect is Effect.READ and (bool(nouns) or not said & Effect.CHANGE),
            searches_documents=_searches_documents(f"{' '.join(words_of(name))} {title}", capability),
        )


def _searches_documents(title: str, capability: Capability) -> bool:
    if capability.kind != "query":
        return False
    required = [capability.parameters.get(name) for name in capability.input.get("required", capability.parameters)]
    takes_a_text = len(required) == 1 and isinstance(required[0], dict) and required[0].get("type") == "string"
    return isinstance(capability.request.get("search"), str) or (takes_a_text and bool(_DOCUMENT_SEARCH.search(title)))


class Operations:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations
        self._effects = np.array([each.effect for each in operations], np.uint8)
        self.document_searches = [at for at, each in enumerate(operations) if each.searches_documents]
        self.has_actions = bool((self._effects & Effect.CHANGE).any())
        self.verbs = {verb for each in operations if each.effect & Effect.CHANGE for verb in each.verbs}
        self._nouns = Postings([each.nouns for each in operations])
        self._last_nouns = Postings([each.last_noun for each in operations])
        self._has_path = np.array([len(each.last_noun) > 0 for each in operations], bool)
        self._on_one = np.array([each.is_on_one for each in operations], bool)
        self.is_api = self.has_actions or bool(len(self._nouns.ids))  # as against a set of unrelated tools
        self._noun_masses = np.bincount(self._nouns.documents, self._rarity(self._nouns.ids), len(operations))
        self._long_forms = _long_forms([each.title for each in operations[:: len(operations) // _TITLES_READ + 1]])

    def words_to_match(self, intent: str, wanted: Wanted) -> str:
        """The intent's telling words, and the catalog's own for the initials and the prefixes of ids in it."""
        # Among many operations on the same things, a word in a value matches only by chance.
        text = without_values(intent) if self.is_api else intent
        if self.has_actions and wanted.verb in PLAIN_CHANGES:  # which is compared by its effect
            text = text.replace(wanted.verb, "", 1)
        short = dict.fromkeys(f"{prefix}_" if prefix else initials for prefix, initials in _SHORT_FORM.findall(intent))
        if self.is_api and not stems(intent) and _FIRST_PERSON.search(intent):
            text = "current authenticated user me"  # as APIs call whoever is asking
        return " ".join([text if stems(text) else intent, *filter(None, map(self._long_forms.get, short))])

    def mismatches(self, intent: str, wanted: Wanted) -> Floats:
        """A row for each way in which a capability can differ from what is wanted, and a column for each capability."""
        rows = np.zeros((len(WEIGHTS), len(self._effects)), np.float32)
        if self.has_actions:
            if wanted.effect:
                side = Effect.READ if wanted.effect is Effect.READ else Effect.CHANGE
                rows[0] = self._lack(side)  # it reads where a change is wanted, or the reverse
                rows[1] = self._lack(wanted.effect) * (wanted.effect is not Effect.CHANGE)  # it has another verb
            if not wanted.effect & Effect.DELETE or wanted.effect is Effect.CHANGE:
                rows[2] = self._effects == Effect.DELETE  # it deletes unasked
        if english := [stem for stem in stems(intent) if stem.isascii()]:  # as paths are
            ids = token_ids({form for stem in english for form in _short_forms(stem)})
            unmentioned = self._noun_masses - self._nouns.total(ids, self._rarity(ids))
            rows[3] = np.log1p(np.maximum(unmentioned, 0))  # its path has nouns that the intent lacks
            if wanted.is_terse and len(set(english) - stems(COMMON_VERBS)) == 1:
                # It works on another thing than the only one named: "list books" is not about their covers.
                rows[4] = self._has_path & (self._last_nouns.total(ids, np.ones(len(ids), np.float32)) == 0)
        if _MANY.match(intent):
            rows[5] = self._on_one  # it reads one where a list is wanted
        return rows

    def cannot(self, position: int, wanted: Wanted) -> bool:
        """Whether the intent surely asks for a change, and this capability only reads, or does the opposite."""
        operation = self._operations[position]
        is_opposite = {wanted.effect, operation.effect} == {Effect.CREATE, Effect.DELETE}
        is_opposite |= wanted.verb in ("delete", "删") and operation.effect is Effect.UPDATE
        is_read = operation.may_read and (operation.says_it_reads or self.has_actions)
        return (is_read or is_opposite) and bool(wanted.verb) and wanted.verb not in operation.verbs

    def _lack(self, effect: Effect) -> NDArray[np.bool_]:
        lack: NDArray[np.bool_] = self._effects & np.uint8(effect) == 0
        return lack

    def _rarity(self, ids: Integers) -> Floats:
        return np.log1p(len(self._effects) / (self._nouns.frequencies(ids) + 0.5)).astype(np.float32)


def stems(text: str) -> set[str]:
    return {token for token in tokenize(text) if not token.endswith("*")}


def _short_forms(stem: str) -> list[str]:
    """A word, its beginnings, and its second half if it is a compound."""
    stem = stem[:20]
    beginnings = [stem[:end] for end in range(_SHORTEST_NOUN, len(stem))]
    return [stem, *beginnings, *(stem[start:] for start in range(_SHORTEST_NOUN, len(stem) - _SHORTEST_NOUN))]


def _long_forms(titles: Sequence[str]) -> dict[str, str]:
    """The catalog's most usual phrase for each set of initials, and its most usual word for each prefix of an id."""
    phrases: Counter[tuple[str, ...]] = Counter()
    for title in titles:
        words = re.findall(r"[a-z]+", title)[1:10]  # the first is the verb
        runs = {tuple(words[at : at + length]) for length in (1, 2, 3) for at in range(len(words))}
        phrases.update(run for run in runs if _SHORT_WORDS.isdisjoint(run))
    least = max(3, len(titles) // 200)
    forms: dict[str, str] = {}
    for phrase, _ in sorted(
        (each for each in phrases.items() if each[1] >= least), key=lambda each: (each[1], each[0])
    ):
        if len(phrase) == 1:
            forms |= {f"{phrase[0][:end]}_": phrase[0] for end in range(2, 6)}
        elif (initials := "".join(word[0] for word in phrase)) not in _SHORT_WORDS:
            forms[initials] = forms[f"{initials}_"] = " ".join(phrase)
    return forms
