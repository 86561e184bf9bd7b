"""Resolves an intent as an agent's sidecar would, and holds the state that sidecars rank with."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from cachetools import LRUCache

from agent_reach.common.discovery import Resolution
from agent_reach.common.failure import invalid_params
from agent_reach.core.policy.values import ValuePolicy
from agent_reach.core.search.answers import (
    MAX_TEXTS,
    NO_ANSWER,
    NOT_EMBEDDED,
    UNREADABLE,
    Question,
    ResolveState,
    choose,
    words_alone,
)
from agent_reach.core.search.candidates import candidate, findable
from agent_reach.runtime.embedding.embedder import ModelError
from agent_reach.runtime.offload import in_background
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.features.resolve.coverage import Coverage
from control_plane.features.resolve.examples import LearnedExamples
from control_plane.features.resolve.model import Model
from control_plane.features.resolve.usage import Usage
from control_plane.features.resolve.vectors import CatalogVectors, Progress

if TYPE_CHECKING:
    from agent_reach.core.search.ranker import Ranker

RANKERS_KEPT = 4


class Resolver:
    # Given an agent, gives what says of a capability why it is paused or down. The health feature sets it.
    troubles_of: Callable[[str], Awaitable[Callable[[str], str | None]]]

    def __init__(
        self,
        registry: Registry,
        model: Model,
        vectors: CatalogVectors,
        examples: LearnedExamples,
        coverage: Coverage,
        usage: Usage,
        *,
        rerank_timeout: float,
    ) -> None:
        self.model, self.vectors, self.examples, self.coverage, self.usage = model, vectors, examples, coverage, usage
        self._registry = registry
        self._rerank_timeout = rerank_timeout  # zero if there is no reranker
        self._rankers: LRUCache[str, tuple[object, Ranker]] = LRUCache(RANKERS_KEPT)

    @property
    def progress(self) -> Progress:
        return self.vectors.progress.values.get(self.model.space.model if self.model.space else "", Progress())

    def state(self, agent: str) -> ResolveState:
        version, space = self._registry.current, self.model.space
        return ResolveState(
            model=space.model if space else "",
            scale=(space.unrelated, space.related) if space else (0, 1),
            why_no_model="" if space else self.model.absence,
            rerank_timeout=self._rerank_timeout,
            hidden=frozenset(name for name in self.usage.hidden if version.grants(agent, name)),
            vectors=self.progress.revision,
            learned=self.examples.revisions.values.get(agent, ""),
        )

    async def resolve_as(self, agent: str, question: Question) -> Resolution:
        """What the agent's sidecar would answer, before any reranking. Raises `Failure`."""
        version = self._registry.current
        ranker = await self._ranker(version, agent)
        vector, why_not = await self._vector(ranker, question.intent)
        matches, note = choose(
            ranker.rank(question.intent, vector), question.min_confidence, await self.troubles_of(agent)
        )
        candidates = []
        for match in matches[: question.top_k]:
            capability = version.catalog.capabilities[match.name]
            described = candidate(match.name, capability, ValuePolicy(capability, version.grants(agent, match.name)))
            candidates.append(replace(described, confidence=match.confidence))
        return Resolution(tuple(candidates), note if vector else f"{note} {words_alone(why_not)}".lstrip())

    async def confusable(self, agent: str = "") -> list[tuple[str, str, float]]:
        """The pairs that are easy to confuse, among one agent's capabilities or among all. Raises `Failure`."""
        from agent_reach.core.search.ranker import confusable

        version = self._registry.current
        ranker = await self._ranker(version, agent or None)
        return await in_background(confusable, ranker, version.catalog.capabilities)

    async def _vector(self, ranker: "Ranker", intent: str) -> tuple[bytes, str]:
        if self.model.embedder is None:
            return b"", self.model.absence
        if not ranker.uses_vectors:
            return b"", NOT_EMBEDDED if self.progress.done < self.progress.total else UNREADABLE
        try:
            return await self.model.embedder.intent(intent), UNREADABLE
        except ModelError:
            return b"", NO_ANSWER

    async def _ranker(self, version: Version, agent: str | None) -> "Ranker":
        """The ranker for an agent, or with None for the whole catalog."""
        from agent_reach.core.search.entries import Entry, LearnedExample
        from agent_reach.core.search.ranker import Ranker
        from agent_reach.core.search.vectors import Space

        if agent is not None and agent not in version.catalog.agents:
            raise invalid_params(f"No agent is named {agent!r}.")
        state, space = self.state(agent or ""), self.model.space
        made_for, ranker = self._rankers.get(agent or "", (None, None))
        if ranker is not None and made_for == (version.number, state):
            return ranker

        entries = await in_background(
            lambda: [
                Entry.of(*each) for each in findable(version.catalog, agent).items() if each[0] not in state.hidden
            ]
        )
        learned = await self.examples.in_use(agent) if agent else []
        vectors: dict[bytes, bytes] = {}
        if space:
            for start in range(0, len(entries), MAX_TEXTS):
                names = [entry.name for entry in entries[start : start + MAX_TEXTS]]
                vectors |= await self.vectors.of(space.model, version.catalog, names)
            with contextlib.suppress(ModelError):
                vectors |= await self.model.example_vectors([example.intent for example in learned])
        examples = (LearnedExample.of(example.capability, example.intent) for example in learned)
        ranker = await in_background(lambda: Ranker(entries).with_vectors(space or Space(""), vectors, examples))
        self._rankers[agent or ""] = (version.number, state), ranker
        return ranker
