"""One fenced folder's index, kept in step with its files.

- It holds only what the fence lets in. So no passage, report or word's rarity can pass from one end user to another.
- A search sees every file that has been read so far, and vectors follow. Neither waits for the other.
- A passage is returned only if its file is still the one that was read.
"""

import asyncio
import dataclasses
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent_reach.common.background import Background, wait_for_event
from agent_reach.common.failure import Failure
from agent_reach.connectors.documents.meaning import Meaning
from agent_reach.connectors.documents.reader import Job, Reader
from agent_reach.connectors.documents.scan import Found, Scanner
from agent_reach.connectors.documents.spec import DocumentsSettings
from agent_reach.connectors.documents.store import File, Passage, Store
from agent_reach.connectors.exchange import reason_of
from agent_reach.connectors.files.paths import Location
from agent_reach.core.search.documents import Hit, Shard, search
from agent_reach.core.search.vectors import Space, Vectors
from agent_reach.runtime.memory import release_free_memory
from agent_reach.runtime.offload import in_background, offload

SCAN_INTERVAL = 5.0
READING_PATIENCE = 5.0  # how long after reading starts a search still waits for it to end
RETRY_UNREADABLE = 3600.0
_REST = 50  # between scans of a large folder, as a multiple of what one takes
_QUICK_SCAN = 0.005  # seconds; such a folder is scanned for every search
_SHARD_PASSAGES = 2000
_EMBEDDED_AT_ONCE = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What the folders of one connector have in common."""

    name: str
    settings: DocumentsSettings
    store: Store
    reader: Reader
    meaning: Meaning
    report: Callable[[], None]  # called when a folder has a new problem


class Folder:
    def __init__(self, shared: Shared, location: Location) -> None:
        self.fence = fence = location.fence
        self.files: dict[str, File] = {}
        self.problems: dict[str, str] = {}
        self.unread: set[str] = set()  # found, and waiting to be read
        self.passages = 0
        self.fault = ""  # why the index cannot be kept in step
        self.is_scanned = False
        self.is_missing = False
        self._shared, self._store = shared, shared.store
        self._name = f"{shared.name}/{fence}" if fence.parts else shared.name
        self._scanner = Scanner(shared.settings, location)
        self._home = location.home
        self._shards: list[Shard] = []
        self._changed: set[str] = set()  # files that the shards do not reflect yet
        self._changed_passages = 0
        self._building = asyncio.Lock()
        self._scan_cost = 0.0
        self._syncing_since: float | None = time.monotonic()
        self._retry_at = time.monotonic() + RETRY_UNREADABLE
        self._scan_wanted, self._next_sync = asyncio.Event(), asyncio.Event()
        self._shards_changed = asyncio.Event()
        self._background = Background()
        self._background.repeat(self._keep_in_step)
        if shared.settings.vectors:
            self._background.repeat(self._keep_embedded)

    async def close(self) -> None:
        await self._background.close()

    # Searching

    async def search(self, query: str, count: int, timeout: float, within: str) -> list[tuple[Hit, Passage]]:
        """Searches the files whose paths start with `within`. Raises `OSError` or `sqlite3.Error`."""
        until = time.monotonic() + timeout / 2
        space, vector = await self._shared.meaning.query(query, timeout / 4)
        if self._scan_cost < _QUICK_SCAN or self.fault or self.unread or not self.is_scanned:
            await self._catch_up(until)
        found, is_current = await self._find(query, count, space, vector, within)
        if not is_current:
            await self._catch_up(until)
            found, _ = await self._find(query, count, space, vector, within)
        return found

    async def _catch_up(self, until: float) -> None:
        """Waits for a scan that starts after this call, and for its reading, unless that is a long job."""
        self._scan_wanted.set()
        until = min(until, (self._syncing_since or time.monotonic()) + READING_PATIENCE)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._next_sync.wait(), until - time.monotonic())

    async def _find(
        self, query: str, count: int, space: Space | None, vector: bytes, within: str
    ) -> tuple[list[tuple[Hit, Passage]], bool]:
        await self._build()
        shards, files = self._shards, self.files
        is_within = (lambda path: f"{path}/".startswith(within)) if within else None

        def find() -> tuple[list[tuple[Hit, Passage]], bool]:
            hits = search(shards, query, count, space=space, vector=vector, within=is_within)
            paths = list({hit.file for hit in hits})
            now = zip(paths, self._scanner.signatures(paths), strict=True)
            current = {path for path, signature in now if files.get(path, File("?")).signature == signature}
            passages = self._store.passages([hit.row for hit in hits if hit.file in current])
            return [(hit, passages[hit.row]) for hit in hits if hit.row in passages], len(passages) == len(hits)

        return await offload(find)

    # Words

    async def _keep_in_step(self) -> None:
        done, self._next_sync = self._next_sync, asyncio.Event()
        self._syncing_since, before = time.monotonic(), self.fault
        self._scan_wanted.clear()
        try:
            await self._sync()
            self.fault = ""
        except OSError as error:
            self.fault = reason_of(error)
        except sqlite3.Error as error:
            self.fault = f"its index cannot be kept ({error})"
        finally:
            self._syncing_since = None
            done.set()
        if self.fault != before:
            self._shared.report()
        await wait_for_event(self._scan_wanted, max(SCAN_INTERVAL, _REST * self._scan_cost))

    async def _sync(self) -> None:
        found = await in_background(self._scan)
        outdated = await self._drop_outdated(found)
        self.unread = found.keys() - self.files.keys()
        if self.is_scanned and not (outdated or self.unread or self._changed):
            return
        self.is_scanned = True
        # Small files come first, so that a large one keeps few waiting.
        for path in sorted(self.unread, key=lambda path: (found[path].size, path)):
            self._record(path, await self._read(path, found[path]))
            self.unread.remove(path)
            if self._changed_passages >= _SHARD_PASSAGES:
                await self._build()
        await self._build()
        await asyncio.to_thread(release_free_memory)
        log.info("%s: %d passages can be searched by words", self._name, self.passages)

    async def _drop_outdated(self, found: dict[str, Found]) -> bool:
        """Leaves in `files` those that need no reading, which at first come from the store. True if any went."""
        known = self.files if self.is_scanned else await in_background(self._store.files, self.fence)
        if retries := time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + RETRY_UNREADABLE
        outdated = [
            path
            for path, file in known.items()
            if path not in found or found[path].signature != file.signature or (retries and not file.passages)
        ]
        if outdated:
            await in_background(self._store.remove, self.fence, outdated)
        for path in outdated:
            self._record(path, None)
            known.pop(path, None)
        if not self.is_scanned:
            for path, file in known.items():
                self._record(path, file)
        return bool(outdated)

    def _scan(self) -> dict[str, Found]:
        started = time.thread_time()
        try:
            found, self.is_missing = self._scanner.scan(), False
        except FileNotFoundError:
            found, self.is_missing = {}, True
        self._scan_cost = time.thread_time() - started
        return found

    async def _read(self, path: str, found: Found) -> File:
        if found.problem:
            return File(found.signature, problem=found.problem)
        if self.passages >= self._shared.settings.max_passages:
            return self._left_out(found.signature)
        return await self._shared.reader.read(Job(str(self._home), str(self.fence), path, found.signature))

    def _left_out(self, signature: str) -> File:
        return File(signature, problem=f"the index is full, at {self.passages:,} passages (max_passages)")

    def _record(self, path: str, file: File | None) -> None:
        if old := self.files.pop(path, None):
            self.passages -= old.passages
            self.problems.pop(path, None)
            self._changed.add(path)
        if file:
            if file.passages and self.passages + file.passages > self._shared.settings.max_passages:
                file = self._left_out(file.signature)
            self.files[path] = file
            self.passages += file.passages
            self._changed_passages += file.passages
            self._changed.add(path)
            if file.problem:
                self.problems[path] = file.problem
                self._shared.report()
                log.warning("%s: %r cannot be searched, because %s", self._name, path, file.problem)

    async def _build(self) -> None:
        if self._changed or self._building.locked():
            # A search that gives up must not leave the shards half rebuilt.
            await asyncio.shield(self._background.spawn(self._rebuild_shards()))

    async def _rebuild_shards(self) -> None:
        """Packs the changed files anew, with those that shared a shard with them and those of a small shard."""
        async with self._building:
            if not (changed := set(self._changed)):
                return
            self._changed, self._changed_passages = set(), 0
            kept = [
                shard for shard in self._shards if len(shard) >= _SHARD_PASSAGES and changed.isdisjoint(shard.files)
            ]
            packed = {path for shard in kept for path in shard.files}
            loose = [(path, file.passages) for path, file in self.files.items() if file.passages and path not in packed]
            try:
                self._shards = kept + [await in_background(self._shard_of, paths) for paths in _packed(loose)]
            except BaseException:
                self._changed |= changed
                raise
            self._shards_changed.set()

    def _shard_of(self, paths: Sequence[str]) -> Shard:
        shard = Shard.of(self._store.words(self.fence, paths))
        return self._with_vectors(shard, space.model) if (space := self._shared.meaning.space) else shard

    # Vectors

    def _with_vectors(self, shard: Shard, model: str) -> Shard:
        rows = shard.rows.tolist()
        stored = self._store.vectors(model, rows)
        vectors = Vectors([stored.get(row, b"") for row in rows])
        unembedded = [row for row in rows if row not in stored]
        return dataclasses.replace(shard, model=model, vectors=vectors, unembedded=unembedded)

    async def _keep_embedded(self) -> None:
        await wait_for_event(self._shards_changed, SCAN_INTERVAL)
        if not self._shards:
            return
        with suppress(Failure):  # `reach status` says what ails the model
            model, worked = await self._shared.meaning.model(), False
            # Stored vectors come first, since they are ready at once.
            for stale in [each for each in self._shards if each.model != model]:
                await self._load_vectors(stale, model)
                worked = True
            while shard := next((each for each in self._shards if each.unembedded and each.model == model), None):
                await self._embed(shard.unembedded, model)
                await self._load_vectors(shard, model, embedded=True)
                worked = True
            if worked and not self.unread:
                await asyncio.to_thread(release_free_memory)
                log.info("%s: %d passages can be searched by meaning", self._name, self.passages)

    async def _embed(self, rows: Sequence[int], model: str) -> None:
        def lacking(rows: Sequence[int]) -> list[str]:
            stored = self._store.vectors(model, rows)
            return list({each.to_embed for row, each in self._store.passages(rows).items() if row not in stored})

        for start in range(0, len(rows), _EMBEDDED_AT_ONCE):
            if texts := await in_background(lacking, rows[start : start + _EMBEDDED_AT_ONCE]):
                vectors = await self._shared.meaning.passages(model, texts)
                await in_background(self._store.put_vectors, model, dict(zip(texts, vectors, strict=True)))

    async def _load_vectors(self, shard: Shard, model: str, *, embedded: bool = False) -> None:
        loaded = await in_background(self._with_vectors, shard, model)
        if embedded:  # what still has no vector has left the store
            loaded = dataclasses.replace(loaded, unembedded=())
        async with self._building:
            self._shards = [loaded if each is shard else each for each in self._shards]


def _packed(sizes: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    paths, total = [], 0
    for path, passages in sizes:
        paths.append(path)
        if (total := total + passages) >= _SHARD_PASSAGES:
            yield paths
            paths, total = [], 0
    if paths:
        yield paths
