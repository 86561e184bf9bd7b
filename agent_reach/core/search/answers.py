"""A search's question and answer, and the state that the control plane pushes. Importing this does not load NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from agent_reach.common.discovery import DEFAULT_TOP_K, MAX_TOP_K
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.search.text import normalise
from agent_reach.v1.sidecar_pb2 import ResolveRequest

if TYPE_CHECKING:
    from agent_reach.core.search.confidence import Evidence

MAX_INTENT = 8_000  # characters
DEFAULT_THRESHOLD = 0.48  # under this chance that anything fits, the default answer is empty
SURE, LEAD = 0.6, 4  # a clear winner has this confidence, and this many times the next match's
CLOSE = 0.3  # a clear winner is also this close in meaning, as in a small catalog one shared word can leave no rival

TOPIC = "resolve"  # under which `ResolveState` is pushed
MAX_TEXTS = 250  # in one request for vectors
RERANKED = 5  # how many matches a reranker is shown
# The reasons for matching by words alone.
UNREADABLE = "the embedding model does not read this language"
NOT_EMBEDDED = "the catalog is still being embedded"
NO_ANSWER = "the embedding model did not answer"


class Match(NamedTuple):
    name: str
    score: float
    confidence: float


@dataclass(frozen=True, slots=True)
class Ranking:
    matches: tuple[Match, ...] = ()  # best first
    fit: float = 0.0  # the chance that any of them serves the intent
    evidence: "Evidence | None" = None
    cannot: bool = False  # the intent asks for a change, and none of the matches makes it

    @property
    def clear_winner(self) -> str | None:
        if self.evidence is None or self.evidence.meaning < CLOSE:
            return None
        first, second = [*(match.confidence for match in self.matches[:2]), 0.0, 0.0][:2]
        return self.matches[0].name if first >= max(SURE, LEAD * second) else None


@dataclass(frozen=True, slots=True)
class Question:
    intent: str  # normalised
    top_k: int
    min_confidence: float | None

    @classmethod
    def of(cls, intent: str, top_k: int = 0, min_confidence: float | None = None) -> "Question":
        """Raises `Failure`."""
        if len(intent) > MAX_INTENT:
            message = f"The intent is {len(intent):,} characters, and the limit is {MAX_INTENT:,}."
            raise Failure(Code.TOO_LARGE, message, "Say in a sentence what is to be done.")
        if not (text := normalise(intent)[:MAX_INTENT]):
            raise invalid_params("intent: it is empty. Say in a sentence what is to be done.")
        if top_k < 0:
            raise invalid_params(f"top_k: expected at least 0, got {top_k}.")
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise invalid_params(f"min_confidence: expected 0 to 1, got {min_confidence:g}.")
        return cls(text, min(top_k or DEFAULT_TOP_K, MAX_TOP_K), min_confidence)

    @classmethod
    def from_message(cls, request: ResolveRequest) -> "Question":
        threshold = request.min_confidence if request.HasField("min_confidence") else None
        return cls.of(request.intent, request.top_k, threshold)


def choose(
    ranking: Ranking, min_confidence: float | None, trouble: Callable[[str], str | None] = lambda name: None
) -> tuple[Sequence[Match], str]:
    """The matches that may be offered, and what must be said about the rest. `trouble` says why one is down."""
    if not ranking.matches:
        return (), "Nothing fits: none of this agent's capabilities matches the intent."
    if min_confidence is None:
        matches = ranking.matches if ranking.fit >= DEFAULT_THRESHOLD else ()
        why = f"the chance that any capability serves this intent is {ranking.fit:.2f}, under {DEFAULT_THRESHOLD:g}"
    else:
        matches = tuple(match for match in ranking.matches if match.confidence >= min_confidence)
        why = f"the best match has a confidence of {ranking.matches[0].confidence:.2f}, under {min_confidence:.3g}"
    if not matches:
        why = "no capability that matches the intent makes the change that it asks for" if ranking.cannot else why
        return (), f"Nothing fits: {why}. Say it in other words, or tell the user that it cannot be done."
    fault = trouble(matches[0].name)
    note = f"The best match, {matches[0].name}, is down: {fault.rstrip('.')}." if fault else ""
    return [match for match in matches if not trouble(match.name)], note


def reordered(matches: Sequence[Match], order: Sequence[str]) -> list[Match]:
    """The matches named in `order` come first. Confidences stay with the places, so that they still fall."""
    names = dict.fromkeys([*order, *(match.name for match in matches)])
    return [match._replace(name=name) for match, name in zip(matches, names, strict=True)]


def words_alone(why: str) -> str:
    return f"Matched by words alone, because {why}."


class ResolveState(msgspec.Struct, frozen=True):
    model: str = ""
    scale: tuple[float, float] = (0, 1)  # the model's cosines for unrelated and for related texts
    why_no_model: str = "the control plane has not offered an embedding model"
    rerank_timeout: float = 0.0  # zero when there is no reranker
    hidden: frozenset[str] = frozenset()

    # Revisions, each of which changes when there is more to fetch.
    vectors: str = ""
    learned: str = msgspec.field(name="lessons", default="")
