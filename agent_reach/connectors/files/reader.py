"""Reading, listing and searching. Everything here blocks, and runs in a thread."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Effect, Failure, invalid_params
from agent_reach.connectors.exchange import too_large
from agent_reach.connectors.files.paths import Location, Root
from agent_reach.replies.values import check_encoding, text_or_bytes

_EXCERPT = 300  # characters of a matching line


class FilesSettings(Spec):
    root: str
    """The folder that is served."""
    hidden: bool = False
    """Also serves names that start with a dot, such as `.env`."""
    encoding: str = "utf-8-sig"
    """The encoding of text files."""
    max_bytes: Positive = 4 << 20
    """The largest file."""
    max_entries: Positive = 10_000
    """The most entries in a listing."""
    max_matches: Positive = 200
    """The most matches in a search. If there are more, the result's `has_more` is true."""

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


class Reader:
    """Serves one call, and gives up soon after `abandoned` is set."""

    def __init__(self, settings: FilesSettings, abandoned: threading.Event) -> None:
        self._settings = settings
        self._abandoned = abandoned
        self._root = Root(settings.root, settings.hidden)

    def read(self, location: Location) -> Json:
        limit = self._settings.max_bytes
        with self._root.open(location) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise invalid_params(f"{location} is not a file.")
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(limit + 1)
        if len(data) > limit:
            raise too_large(f"{location} is larger than {limit} bytes (max_bytes)", Effect.NONE)
        return text_or_bytes(data, self._settings.encoding)

    def list_folder(self, folder: Location) -> Json:
        entries: list[JsonObject] = []
        for location, status in self._entries(folder):
            if len(entries) == self._settings.max_entries:
                raise too_large(f"{folder} has more than {len(entries)} entries (max_entries)", Effect.NONE)
            kind = {"type": "folder"} if stat.S_ISDIR(status.st_mode) else {"type": "file", "size": status.st_size}
            modified = datetime.fromtimestamp(status.st_mtime, UTC).isoformat(timespec="seconds")
            entries.append({"path": str(location), **kind, "modified": modified})
        return entries

    def search(self, start: Location, text: str, glob: str) -> Json:
        matches: list[JsonObject] = []
        skipped: list[str] = []
        for location in self._files(start, skipped):
            if not (fnmatchcase(str(location), glob) or fnmatchcase(location.path.name, glob.removeprefix("**/"))):
                continue
            try:
                content = self.read(location)
            except (OSError, Failure):
                content = None
            if not isinstance(content, str) or "\0" in content:
                skipped.append(str(location))
                continue
            for number, line in _matching_lines(content, text.casefold()):
                if len(matches) == self._settings.max_matches:
                    return self._found(matches, skipped, has_more=True)
                matches.append({"path": str(location), "line": number, "text": line})
        return self._found(matches, skipped, has_more=False)

    def _found(self, matches: list[JsonObject], skipped: list[str], *, has_more: bool) -> Json:
        unread = {"count": len(skipped), "first": skipped[:10]}
        return {"matches": matches, "has_more": has_more} | ({"not_searched": unread} if skipped else {})

    def _files(self, start: Location, skipped: list[str]) -> Iterator[Location]:
        pending, seen = [(start, self._status(start))], set()
        while pending and not self._abandoned.is_set():
            location, status = pending.pop()
            if not stat.S_ISDIR(status.st_mode):
                yield location
            elif (identity := (status.st_dev, status.st_ino)) not in seen:  # links can form a loop
                seen.add(identity)
                try:
                    pending += reversed([*self._entries(location)])
                except OSError:
                    skipped.append(str(location))

    def _entries(self, folder: Location) -> Iterator[tuple[Location, os.stat_result]]:
        """The files and folders that may be served, by name."""
        with self._root.open(folder) as descriptor:
            for name in sorted(os.listdir(descriptor)):  # noqa: PTH208, which cannot take a descriptor
                if self._abandoned.is_set():
                    return
                if name.startswith(".") and not self._settings.hidden:
                    continue
                with suppress(OSError):  # a link that leads out or nowhere, or a file that has just gone
                    status = os.lstat(name, dir_fd=descriptor)
                    if stat.S_ISLNK(status.st_mode):
                        status = self._status(folder / name)
                    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                        yield folder / name, status

    def _status(self, location: Location) -> os.stat_result:
        with self._root.open(location) as descriptor:
            return os.fstat(descriptor)


def _matching_lines(content: str, folded: str) -> Iterator[tuple[int, str]]:
    if folded not in content.casefold():
        return
    for number, line in enumerate(content.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if (position := line.casefold().find(folded)) >= 0:
            start = max(0, min(position - _EXCERPT // 3, len(line) - _EXCERPT))
            end = start + _EXCERPT
            yield number, "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
