"""Notices that catalog files were saved. Polling also sees through symbolic links, mounts and replaced folders."""

import contextlib
from pathlib import Path

from agent_reach.validation.files import files_at


class Saves:
    def __init__(self, *paths: Path) -> None:
        self._paths = paths
        self._reported = self._seen = self._look()

    def poll(self) -> bool:
        """True once for each change, when it has stood still for two polls, so that no half-written file is read."""
        before, self._seen = self._seen, self._look()
        if self._seen != before or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    def _look(self) -> dict[Path, tuple[int, int, int]]:
        stamps = {}
        for path in self._paths:
            for file in files_at(path):
                with contextlib.suppress(OSError):
                    status = file.stat()
                    stamps[file] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamps
