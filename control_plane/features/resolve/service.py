"""The `Ranking` and `CatalogCare` services, and Resolve's lines in `reach status`."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from agent_reach.common.failure import Failure
from agent_reach.core.search.answers import MAX_INTENT, MAX_TEXTS, RERANKED, Question
from agent_reach.core.search.passages import key_of
from agent_reach.core.search.text import MAX_STORED
from agent_reach.runtime.embedding.embedder import ModelError
from agent_reach.runtime.embedding.loading import NO_MODEL
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.sidecar_pb2 import ResolveResponse
from control_plane.features.memory.memory import Memory
from control_plane.features.registry.registry import Registry
from control_plane.features.resolve.coverage import DAYS_KEPT
from control_plane.features.resolve.reranker import Reranker
from control_plane.features.resolve.resolver import Resolver
from control_plane.state.rpc import Refusal, allow

_VERDICTS = ("used", "confirmed", "rejected")


def status_of(resolver: Resolver, version: int) -> list[str]:
    model, progress = resolver.model, resolver.progress
    if model.name == NO_MODEL:
        return []
    if not model.space:
        return [f"Resolve matches by words alone: {model.absence} ({model.fault or model.name})."]
    if progress.version != version:
        return [f"Embedding with {model.name}: starting."]
    fault = f" It is held up: {progress.fault}." if progress.fault else ""
    stage = "Embedded" if progress.done == progress.total else "Embedding"
    return [f"{stage} with {model.name}: {progress.done:,} of {progress.total:,} texts.{fault}"]


class RankingService:
    def __init__(self, registry: Registry, resolver: Resolver, reranker: Reranker | None, memory: Memory) -> None:
        self._registry, self._resolver, self._reranker, self._memory = registry, resolver, reranker, memory

    @allow(Role.AGENT)
    async def embed(self, request: pb.EmbedRequest, caller: Identity) -> pb.Embeddings:
        if len(request.texts) > MAX_TEXTS or any(len(text) > MAX_INTENT for text in request.texts):
            raise Refusal(f"Send at most {MAX_TEXTS} texts, of at most {MAX_INTENT:,} characters each.")
        model = self._resolver.model
        with _translated():
            if model.embedder is None:
                raise ModelError(model.absence)
            if request.background:
                return _embeddings(model.embedder.model, await model.example_vectors(request.texts))
            vectors = {key_of(text): await model.embedder.intent(text) for text in request.texts}
            return _embeddings(model.embedder.model, vectors)

    @allow(Role.AGENT)
    async def get_vectors(self, request: pb.GetVectorsRequest, caller: Identity) -> pb.Embeddings:
        if len(request.capabilities) > MAX_TEXTS:
            raise Refusal(f"Name at most {MAX_TEXTS} capabilities.")
        version, space = self._registry.current, self._resolver.model.space
        if space is None:
            return pb.Embeddings()
        granted = [name for name in request.capabilities if version.grants(caller.name, name)]
        return _embeddings(space.model, await self._resolver.vectors.of(space.model, version.catalog, granted))

    @allow(Role.AGENT)
    async def rerank(self, request: pb.Shortlist, caller: Identity) -> pb.Shortlist:
        version = self._registry.current
        granted = [name for name in request.capabilities[:RERANKED] if version.grants(caller.name, name)]
        with _translated():
            if self._reranker is None:
                raise ModelError("none is set for reranking")
            capabilities = {name: version.catalog.capabilities[name] for name in granted}
            return pb.Shortlist(capabilities=await self._reranker.order(request.intent, capabilities))

    @allow(Role.AGENT)
    async def report(self, request: pb.ResolveReport, caller: Identity) -> pb.ResolveReported:
        intents = [*request.unanswered, *(example.intent for example in request.lessons)]
        if any(len(text) > MAX_STORED for text in intents) or any(e.verdict not in _VERDICTS for e in request.lessons):
            raise Refusal(f"An intent is at most {MAX_STORED} characters, and a verdict one of {', '.join(_VERDICTS)}.")
        version = self._registry.current
        granted = [example for example in request.lessons if version.grants(caller.name, example.capability)]
        self._memory.admit(caller.name, request.ByteSize())
        await self._resolver.examples.add(caller.name, granted)
        if request.asked:
            await self._resolver.coverage.count(caller.name, request)
        return pb.ResolveReported()


class CareService:
    def __init__(self, registry: Registry, resolver: Resolver) -> None:
        self._registry, self._resolver = registry, resolver

    @allow(*READERS, Role.AGENT)
    async def list_lessons(self, request: pb.LessonFilter, caller: Identity) -> pb.Lessons:
        if caller.role == Role.AGENT:
            return pb.Lessons(lessons=await self._resolver.examples.in_use(caller.name))
        return pb.Lessons(lessons=await self._resolver.examples.find(request.agent, request.capability))

    @allow(Role.ADMIN)
    async def forget_lessons(self, request: pb.LessonFilter, caller: Identity) -> pb.Forgotten:
        return pb.Forgotten(count=await self._resolver.examples.forget(request.agent, request.capability))

    @allow(*READERS)
    async def resolve_as(self, request: pb.ResolveAsRequest, caller: Identity) -> ResolveResponse:
        with _translated():
            resolution = await self._resolver.resolve_as(request.agent, Question.from_message(request.request))
        return resolution.to_message(request.request.id)

    @allow(*READERS)
    async def get_care_report(self, request: pb.CareRequest, caller: Identity) -> pb.CareReport:
        version, report = self._registry.current, pb.CareReport()
        with _translated():
            for first, second, likeness in await self._resolver.confusable(request.agent):
                report.confusable.add(first=first, second=second, likeness=likeness)
        for agent in [request.agent] if request.agent else version.catalog.agents:
            report.coverage.append(await self._resolver.coverage.of(agent, request.days or DAYS_KEPT))
        unused = await self._resolver.usage.unused()
        report.unused.extend(name for name in unused if not request.agent or version.grants(request.agent, name))
        return report


def _embeddings(model: str, vectors: dict[bytes, bytes]) -> pb.Embeddings:
    return pb.Embeddings(model=model, embeddings=[pb.Embedding(key=key, vector=each) for key, each in vectors.items()])


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise Refusal(f"The model cannot be used: {error}.", grpc.StatusCode.UNAVAILABLE) from None
    except Failure as failure:
        raise Refusal(failure.message) from None
