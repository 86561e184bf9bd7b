"""Lists the files inside a fence, each with a signature that changes when it must be read again. It blocks."""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from agent_reach.connectors.documents.spec import DocumentsSettings, format_of
from agent_reach.connectors.files.paths import Location, Root

_DECIDE_PASSAGES = (
    "agent_reach.connectors.documents.formats",
    "agent_reach.connectors.documents.splitting",
    "agent_reach.core.search.counts",
    "agent_reach.core.search.tokenizer",
)


class Found(NamedTuple):
    signature: str
    size: int = 0
    problem: str = ""  # one that shows without reading it


@cache
def _edition() -> str:
    """Stored words match a query's only if the same code made both, so an upgrade of that code has files read again."""
    sources = (Path(spec.origin).read_bytes() for spec in map(find_spec, _DECIDE_PASSAGES) if spec and spec.origin)
    return hashlib.blake2b(b"".join(sources), digest_size=4).hexdigest()


class Scanner:
    def __init__(self, settings: DocumentsSettings, folder: Location) -> None:
        self._settings, self._folder = settings, folder

    def scan(self) -> dict[str, Found]:
        """By path within the fence. Raises `FileNotFoundError` if there is no such folder, or another `OSError`."""
        found: dict[str, Found] = {}
        root, seen, folders = self._root(), set(), deque([""])
        while folders:
            folder = folders.popleft()
            try:
                with root.open(self._folder / folder) as descriptor:
                    status = os.fstat(descriptor)
                    if (identity := (status.st_dev, status.st_ino)) not in seen:  # links can form a loop
                        seen.add(identity)
                        found.update(self._entries(root, folder, descriptor, folders))
            except OSError as error:
                if not folder:
                    raise
                found[folder] = Found("", problem=f"it cannot be opened ({error.strerror})")
        return found

    def signatures(self, paths: Sequence[str]) -> list[str]:
        """Empty for a file that is gone. Raises `OSError` if the root cannot be opened."""
        root = self._root()
        return [self._signature(status) if (status := self._status(root, path)) else "" for path in paths]

    def _entries(self, root: Root, folder: str, descriptor: int, folders: deque[str]) -> Iterator[tuple[str, Found]]:
        with os.scandir(descriptor) as listing:
            entries = list(listing)
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if entry.name.startswith(".") or self._is_excluded(path, entry.name):
                continue
            try:
                status = self._status(root, path) if entry.is_symlink() else entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue  # it has just been deleted
            if status is None:
                # The two causes are not told apart, or a link would show what exists outside the fence.
                yield path, Found("", problem="it is a link that leads out of the folder, or nowhere")
            elif stat.S_ISDIR(status.st_mode):
                # A linked folder comes last, so that its files are known by their real paths.
                (folders.append if entry.is_symlink() else folders.appendleft)(path)
            else:
                problem = "" if format_of(entry.name) else "its type is not Markdown, text, HTML, PDF or Word (.docx)"
                yield path, Found(self._signature(status), status.st_size, problem)

    def _is_excluded(self, path: str, name: str) -> bool:
        patterns = (pattern.removeprefix("**/").rstrip("/") for pattern in self._settings.exclude)
        return any(
            fnmatchcase(each, pattern) for pattern in patterns for each in (name, path, f"{self._folder.path}/{path}")
        )

    def _signature(self, status: os.stat_result) -> str:
        facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return f"{hash(facts):x} {_edition()} {self._settings.encoding}"

    def _status(self, root: Root, path: str) -> os.stat_result | None:
        try:
            with root.open(self._folder / path) as descriptor:
                return os.fstat(descriptor)
        except OSError:
            return None

    def _root(self) -> Root:
        try:
            return Root(self._settings.root, serves_hidden=False)
        except OSError as error:
            raise OSError(f"its root cannot be opened ({error.strerror})") from None
