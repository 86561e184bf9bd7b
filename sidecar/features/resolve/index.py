"""Keeps a ranker in step with the snapshot, and with the control plane's vectors and learned examples.

Words never wait for the control plane: a capability is ranked as soon as its snapshot lands, and its vector follows.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure
from agent_reach.core.search.answers import MAX_TEXTS, ResolveState
from agent_reach.core.search.entries import Entry, LearnedExample, vectors_of
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.vectors import Packed, Space
from agent_reach.runtime.memory import release_free_memory
from agent_reach.runtime.offload import in_background, paced
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import CatalogCareStub, RankingStub
from sidecar.link.link import Link
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table

T = TypeVar("T")

FIRST_SYNC_PATIENCE = 2.0
_REST, _MAX_REST = 4, 5.0  # after a sync, as a multiple of what it took, and in seconds
_LESSONS_AT_ONCE = 32


class Index:
    def __init__(self, link: Link, table: Table, state: ResolveState, background: Background) -> None:
        self.state = state
        self.embedded = False  # whether the model has seen every capability
        self._link, self._table = link, table
        self._ranking, self._care = RankingStub(link.channel), CatalogCareStub(link.channel)
        self._ranker = Ranker([])
        self._indexed: tuple[dict[str, Plan], frozenset[str]] = ({}, frozenset())
        self._entries: dict[str, Entry] = {}  # by the plan's fingerprint and name
        self._space = Space("")
        self._vectors: dict[bytes, Packed] = {}
        self._learned: dict[tuple[str, str], LearnedExample] = {}
        self._learned_revision = ""
        self._building = asyncio.Lock()
        self._fetching = asyncio.Lock()  # or a slow, older list of learned examples could land last
        self._changed, self._tried = asyncio.Event(), asyncio.Event()
        self._changed.set()
        table.listeners.append(self._changed.set)
        background.repeat(self._follow)

    def update(self, state: ResolveState) -> None:
        self.state = state
        self._changed.set()

    async def ranker(self) -> Ranker:
        """One that holds every capability of the current snapshot."""
        if self._stale:
            await self._index_words()
        if not self._tried.is_set() and self._link.connected:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._tried.wait(), FIRST_SYNC_PATIENCE)
            self._tried.set()
        return self._ranker

    async def reload_learned(self) -> None:
        """Raises `Failure`."""
        await self._fetch_learned()
        await self._rebuild(vectors_changed=False)

    @property
    def _stale(self) -> bool:
        return self._indexed[0] is not self._table.plans or self._indexed[1] is not self.state.hidden

    async def _index_words(self) -> None:
        async with self._building:
            if not self._stale:
                return
            plans, hidden = self._table.plans, self.state.hidden
            entries = {}
            async for name, plan in paced(plans.items()):
                if plan.direct and not (plan.built_in or plan.capability.deprecated or name in hidden):
                    key = plan.fingerprint + name
                    entries[key] = self._entries.get(key) or Entry.of(name, plan.capability)
            if entries.keys() != self._entries.keys():
                known = self._space, self._vectors, list(self._learned.values())
                self._adopt(await in_background(lambda: Ranker(list(entries.values())).with_vectors(*known)))
            self._indexed, self._entries = (plans, hidden), entries

    async def _follow(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        await self._index_words()
        started = time.monotonic()
        try:
            await self._sync(self.state)
        except Failure:
            self._changed.set()
            started -= 1 / _REST
        self._tried.set()
        await asyncio.to_thread(release_free_memory)
        await asyncio.sleep(min(_REST * (time.monotonic() - started), _MAX_REST))

    async def _sync(self, state: ResolveState) -> None:
        if state.model and state.model != self._space.model:
            async with self._building:
                self._space, self._vectors = Space(state.model, *state.scale), {}
        fetched = 0
        try:
            if state.model:
                for entries in _batches(list(self._lacking(self._entries.values())), MAX_TEXTS):
                    request = pb.GetVectorsRequest(capabilities=[entry.name for entry in entries])
                    vectors = vectors_of(entries, self._in(await self._link.call(self._ranking.GetVectors, request)))
                    self._vectors.update(vectors)
                    fetched += len(vectors)
            if has_learned := state.learned != self._learned_revision:
                await self._fetch_learned()
                self._learned_revision = state.learned
        finally:
            if fetched or self._ranker.space != self._space:
                await self._rebuild(vectors_changed=True)
        unembedded = list({text for (_, text), example in self._learned.items() if example.key not in self._vectors})
        try:
            for texts in _batches(unembedded if state.model else [], _LESSONS_AT_ONCE):
                reply = await self._link.call(self._ranking.Embed, pb.EmbedRequest(texts=texts, background=True))
                self._vectors.update(self._in(reply))
        finally:
            if has_learned or (unembedded and state.model):
                await self._rebuild(vectors_changed=False)

    def _lacking(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (entry for entry in entries if any(key not in self._vectors for key in entry.keys))

    def _in(self, reply: pb.Embeddings) -> dict[bytes, Packed]:
        return {each.key: each.vector for each in reply.embeddings if reply.model == self._space.model}

    async def _fetch_learned(self) -> None:
        async with self._fetching:
            reply = await self._link.call(self._care.ListLessons, pb.LessonFilter())
            pairs = [(example.capability, example.intent) for example in reply.lessons]
            old = self._learned
            self._learned = await in_background(
                lambda: {pair: old.get(pair) or LearnedExample.of(*pair) for pair in pairs}
            )
        for key in {each.key for each in old.values()} - {each.key for each in self._learned.values()}:
            self._vectors.pop(key, None)

    async def _rebuild(self, *, vectors_changed: bool) -> None:
        async with self._building:
            learned = list(self._learned.values())
            if vectors_changed:
                self._adopt(await in_background(self._ranker.with_vectors, self._space, self._vectors, learned))
            else:
                self._ranker = await in_background(self._ranker.with_learned, self._vectors, learned)

    def _adopt(self, ranker: Ranker) -> None:
        """Keeps only the vectors that are in use, and no second copy of those that the ranker holds."""
        used = {key for entry in ranker.entries for key in entry.keys} | {each.key for each in self._learned.values()}
        self._vectors = {key: vector for key, vector in self._vectors.items() if key in used}
        self._vectors |= {ranker.entries[at].key: view for at, view in ranker.summaries.by_text().items()}
        self._ranker, self.embedded = ranker, not any(self._lacking(ranker.entries))


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
