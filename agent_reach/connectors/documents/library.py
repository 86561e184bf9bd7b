"""A connector's open folders, and what the operator is told of them."""

import asyncio
import hashlib
import sqlite3
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_reach.common.background import Background
from agent_reach.connectors.base import Host
from agent_reach.connectors.documents.folder import Folder, Shared
from agent_reach.connectors.documents.meaning import Meaning
from agent_reach.connectors.documents.reader import Reader
from agent_reach.connectors.documents.spec import DocumentsSettings, format_of
from agent_reach.connectors.documents.store import Store
from agent_reach.connectors.files.paths import Location
from agent_reach.runtime.offload import in_background

MAX_OPEN_FOLDERS = 256
PRUNE_INTERVAL = 3600.0
_REPORT_INTERVAL = 61.0  # the sidecar passes on one notice a minute for each subject
_GATHERING = 10.0  # how long a notice waits for the problems of files that are still being read
_NAMED_IN_NOTICE = 10


def store_of(name: str, settings: DocumentsSettings, host: Host) -> Store:
    folder = Path(settings.index_dir) if settings.index_dir else host.state_dir / "documents"
    root = hashlib.blake2b(bytes(Path(settings.root).absolute()), digest_size=4).hexdigest()
    return Store(folder.absolute() / f"{name}-{root}.sqlite")


class Library:
    """A folder that a capability names outright stays open. An end user's is opened when they search it."""

    def __init__(
        self,
        name: str,
        settings: DocumentsSettings,
        host: Host,
        standing: Set[Location],
        notify: Callable[[str, str], None],
    ) -> None:
        self._standing, self._notify = standing, notify
        self._folders: OrderedDict[Location, Folder] = OrderedDict()  # the last one searched comes last
        self._searches: Counter[Location] = Counter()
        self._background, self._troubled = Background(), asyncio.Event()
        self._connection: sqlite3.Connection | None = None
        store = store_of(name, settings, host)
        reader = Reader(settings, store, self._background)
        self._shared = Shared(name, settings, store, reader, Meaning(host.embed), self._troubled.set)

    async def open(self) -> None:
        """Raises `OSError` or `sqlite3.Error`."""
        self._connection = await in_background(self._shared.store.open)
        self._background.repeat(self._report)
        self._background.repeat(self._prune)

    async def close(self) -> None:
        await asyncio.gather(self._background.close(), *(folder.close() for folder in self._folders.values()))
        if self._connection:
            self._connection.close()

    def folder(self, fence: Location) -> Folder:
        if fence not in self._folders:
            self._folders[fence] = Folder(self._shared, fence)
        self._folders.move_to_end(fence)
        return self._folders[fence]

    @contextmanager
    def searching(self, fence: Location) -> Iterator[Folder]:
        self._searches[fence] += 1
        try:
            yield self.folder(fence)
        finally:
            self._close_least_used()
            self._searches -= Counter([fence])

    def _close_least_used(self) -> None:
        """A closed folder's index stays on disk."""
        held = sum(folder.passages for folder in self._folders.values())
        for fence in list(self._folders):
            if held <= self._shared.settings.max_passages and len(self._folders) <= MAX_OPEN_FOLDERS:
                return
            if fence not in self._standing and fence not in self._searches:
                folder = self._folders.pop(fence)
                held -= folder.passages
                self._background.spawn(folder.close())

    async def _report(self) -> None:
        """One notice stands for all of a connector's files, which would otherwise flood the inbox."""
        await self._troubled.wait()
        name, folders = self._shared.name, self._folders.values()
        gathers_until = time.monotonic() + _GATHERING
        while any(folder.unread for folder in folders) and time.monotonic() < gathers_until:
            await asyncio.sleep(0.1)
        self._troubled.clear()
        problems = [(folder.fence / path, why) for folder in folders for path, why in folder.problems.items()]
        problems.sort(key=lambda problem: format_of(problem[0].name) is None)
        said = [f"{name} cannot be searched: {fault}." for fault in {folder.fault for folder in folders} if fault]
        if problems:
            said.append(f"{name} has files that cannot be searched ({len(problems):,}). The sidecar's log names each.")
            said += (f"{Location(Path(), path)}: {why}." for path, why in problems[:_NAMED_IN_NOTICE])
        if said:
            self._notify(name, " ".join(said))
            await asyncio.sleep(_REPORT_INTERVAL)

    async def _prune(self) -> None:
        await asyncio.sleep(_REPORT_INTERVAL)
        if not any(folder.unread or folder.fault for folder in self._folders.values()):  # or their vectors would go
            with suppress(sqlite3.Error):
                in_use = [folder.fence for folder in self._folders.values()]
                await in_background(self._shared.store.prune, Path(self._shared.settings.root), in_use)
            await asyncio.sleep(PRUNE_INTERVAL)
