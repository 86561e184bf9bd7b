"""The sidecar's side of what each run has received.

- Notes reach the control plane in the order in which they were made, many to a request.
- A call waits only for a note that adds a hold: a run's first untrusted or private result, or what an action sends.
  Any other may be lost, which at worst has a person asked.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable

from cachetools import TTLCache

from agent_reach.common.background import Background
from agent_reach.common.exact_json import Json, as_text, digest, dumps, loads
from agent_reach.common.failure import Failure, unavailable
from agent_reach.core.untrusted.marks import Kind, Mark, admitted
from agent_reach.core.untrusted.notes import Run
from agent_reach.core.untrusted.results import place_of
from agent_reach.core.untrusted.values import exact
from agent_reach.v1 import untrusted_pb2 as pb
from agent_reach.v1.untrusted_pb2_grpc import RunHistoryStub
from sidecar.link.link import Link
from sidecar.pipeline.call import Request

_REMEMBERED_RUNS, _REMEMBERED_SECONDS = 10_000, 3600
_BATCH_BYTES, _BATCH_NOTES, _QUEUE_BYTES = 2**18, 200, 2**22
_NOTE_OVERHEAD, _REPEAT_SECONDS = 200, 10
_RECENT_BYTES, _RECENT_RUN_BYTES, _RECENT_RESULTS = 2**23, 2**19, 16


class History:
    def __init__(self, link: Link, work: Background) -> None:
        self._link, self._work, self._stub = link, work, RunHistoryStub(link.channel)
        self._stored: TTLCache[str, set[Mark]] = TTLCache(_REMEMBERED_RUNS, _REMEMBERED_SECONDS)
        self._queue: deque[tuple[pb.HistoryNote, asyncio.Future[pb.RunStanding | Failure]]] = deque()
        self._lately: TTLCache[int, None] = TTLCache(_REMEMBERED_RUNS, _REPEAT_SECONDS)
        self._queued_bytes = 0
        self._is_sending = False

    def marks_of(self, run: Run) -> Collection[Mark]:
        """Those that this sidecar has stored lately."""
        return self._stored.get(run.name, ())

    def is_news(self, run: Run, marks: Iterable[Mark]) -> bool:
        """Whether any of them could hold a call that those already stored would not."""
        stored = self.marks_of(run)
        kinds = {mark.kind for mark in stored} & {Kind.UNTRUSTED, Kind.PRIVATE}
        return any(mark not in stored and mark.kind not in kinds for mark in marks)

    async def store(self, note: pb.HistoryNote, timeout: float) -> pb.RunStanding:
        """Raises `Failure`."""
        try:
            async with asyncio.timeout(timeout):
                answer = await asyncio.shield(self._enqueue(note))
        except TimeoutError:
            raise unavailable("The control plane did not answer in time.") from None
        if isinstance(answer, Failure):
            raise unavailable(answer.message)
        return answer

    def store_later(self, note: pb.HistoryNote) -> None:
        """A query that is repeated, or answered from the cache, makes a note that need not be sent again."""
        name = hash(note.SerializeToString())
        if name not in self._lately and self._queued_bytes < _QUEUE_BYTES and self._link.within_reach:
            self._lately[name] = None
            self._enqueue(note)

    def _enqueue(self, note: pb.HistoryNote) -> asyncio.Future[pb.RunStanding | Failure]:
        answer: asyncio.Future[pb.RunStanding | Failure] = asyncio.get_running_loop().create_future()
        self._queue.append((note, answer))
        self._queued_bytes += note.ByteSize() + _NOTE_OVERHEAD
        if not self._is_sending:
            self._is_sending = True
            self._work.spawn(self._send_all())
        return answer

    async def _send_all(self) -> None:
        try:
            while self._queue:
                await self._send_batch()
        finally:
            self._is_sending = False

    async def _send_batch(self) -> None:
        request, waiting, size = pb.HistoryNotes(), list[asyncio.Future[pb.RunStanding | Failure]](), 0
        while self._queue and size < _BATCH_BYTES and len(waiting) < _BATCH_NOTES:
            note, answer = self._queue.popleft()
            request.notes.append(note)
            waiting.append(answer)
            size += note.ByteSize() + _NOTE_OVERHEAD
        self._queued_bytes -= size
        try:
            standings = list((await self._link.retry(self._stub.Note, request)).standings)
        except Failure as failure:
            self._lately.clear()
            standings = [pb.RunStanding(refusal=failure.message)] * len(waiting)
        for note, answer, standing in zip(request.notes, waiting, standings, strict=True):
            if note.marks and not standing.refusal:
                stored = self._stored.setdefault(note.run, set())
                stored |= admitted(stored, (Mark(mark.kind, mark.name) for mark in note.marks))
            answer.set_result(unavailable(standing.refusal) if standing.refusal else standing)


class Recent:
    """Each run's last untrusted results, in memory only, from which a reason can say where a value came from."""

    def __init__(self) -> None:
        self._by_run: TTLCache[str, list[tuple[str, bytes]]] = TTLCache(
            _RECENT_BYTES, _REMEMBERED_SECONDS, getsizeof=_size_of
        )

    def add(self, request: Request, source: str, encoded: bytes) -> None:
        if request.run_id and len(encoded) < _RECENT_RUN_BYTES // 2:
            results = [*self.of(request)[1 - _RECENT_RESULTS :], (source, encoded)]
            while _size_of(results) > _RECENT_RUN_BYTES:
                del results[0]
            self._by_run[_key_of(request)] = results

    def of(self, request: Request) -> list[tuple[str, bytes]]:
        return self._by_run.get(_key_of(request), [])


def origin_in(results: Iterable[tuple[str, bytes]], value: Json) -> str:
    """Empty if none of them holds the value."""
    spelled = dumps(exact(value) if isinstance(value, str) else as_text(value))[1:-1].encode().lower()
    for source, encoded in results:
        if spelled in encoded.lower() and (place := place_of(value, loads(encoded))) is not None:
            return f"`{place}` in what {source} returned" if place else f"what {source} returned"
    return ""


def _key_of(request: Request) -> str:
    return digest([request.run_id, dict(request.context)])


def _size_of(results: list[tuple[str, bytes]]) -> int:
    return sum(len(encoded) + _NOTE_OVERHEAD for _, encoded in results)
