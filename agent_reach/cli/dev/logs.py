"""The log files of the stack's processes. Only their warnings and errors are repeated on standard error."""

import json
import re
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from cachetools import LRUCache

from agent_reach.core.audit.display import plain

POLL_SECONDS = 0.1
MAX_REMEMBERED = 1000

_TEXT_RECORD = re.compile(r"[\d-]+ [\d:,]+ (?P<level>[A-Z]+) (?P<logger>\S+): (?P<message>.*)")
# The control plane logs a sidecar's notice again, with an id. Without the id the two are one line, shown once.
_NOTICE = re.compile(r"^Notice \S+ \(\S+, (.*?)\): ")
_OUR_PACKAGES = ("agent_reach", "sidecar", "control_plane")


def problem_in(line: str, log: Path) -> str | None:
    """What to tell the user of a log line, in either log format. Other libraries' warnings are left in the file."""
    record: dict[str, str] = {}
    if found := _TEXT_RECORD.match(line):
        record = found.groupdict()
    elif line.startswith("{"):
        with suppress(ValueError):
            record = json.loads(line)
    match record:
        case {"level": "ERROR" | "CRITICAL", "message": str(message)}:
            return f"Error: {message.rstrip('.')}. See {log}."
        case {"level": "WARNING", "logger": str(logger), "message": str(message)} if logger.startswith(_OUR_PACKAGES):
            return "Warning: " + _NOTICE.sub(r"\1: ", message)
    return None


class Logs:
    """A folder with a file for each process, which holds the latest run.

    Files are polled rather than piped, so that a suspended `reach dev` never blocks a process that logs.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[Path, IO[bytes]] = {}
        self._shown: LRUCache[str, bool] = LRUCache(MAX_REMEMBERED)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._follower.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._follower.join()
        self._cleanup.close()

    def create(self, name: str) -> Path:
        """An empty file, which is followed from here on."""
        path = self.folder / f"{name}.log"
        self._files[path] = self._cleanup.enter_context(path.open("w+b"))
        return path

    def show(self, problem: str) -> None:
        """Once, however many processes report it and however often, until `forget_shown`."""
        with self._lock:
            if problem not in self._shown:
                self._shown[problem] = True
                sys.stderr.write(plain(problem) + "\n")

    def forget_shown(self) -> None:
        with self._lock:
            self._shown.clear()

    def _follow(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopped.wait(POLL_SECONDS)
            for path, file in list(self._files.items()):
                for line in file.readlines():
                    if not line.endswith(b"\n"):  # its process is still writing it
                        file.seek(-len(line), 1)
                    elif problem := problem_in(line.decode(errors="replace"), path):
                        self.show(problem)
