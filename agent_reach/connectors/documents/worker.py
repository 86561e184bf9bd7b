"""The process that reads files into the store. It takes a `Job` a line, and prints an `Answer` for each.

The system ends it if a file takes too much time or memory, since a parser may be stuck in code that Python cannot stop.
"""

import json
import os
import resource
import signal
import sqlite3
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agent_reach.connectors.documents import formats
from agent_reach.connectors.documents.formats import UnreadableError
from agent_reach.connectors.documents.reader import Answer, Job
from agent_reach.connectors.documents.spec import format_of
from agent_reach.connectors.documents.splitting import passages_of
from agent_reach.connectors.documents.store import File, Store
from agent_reach.connectors.files.paths import Location, Root

MAX_FILE_PASSAGES = 20_000
_DEEPEST = 20_000  # calls; HTML with unclosed tags nests deeply
_NICENESS = 5  # calls come first


@dataclass(frozen=True)
class Worker:
    root: str
    store: Store
    encoding: str
    max_bytes: int

    def answer(self, job: Job) -> Answer:
        """Raises `MemoryError`, after which the process is not fit for another file."""
        folder, kind = Path(job.folder), format_of(job.path) or ""
        location = Location(folder, folder / job.path, Path(job.home))
        try:
            document = formats.read(kind, self._bytes(location), self.encoding)
            passages = list(islice(passages_of(document, str(location)), MAX_FILE_PASSAGES + 1))
        except UnreadableError as error:
            return Answer(problem=str(error))
        except MemoryError:
            raise
        except Exception:  # the libraries raise many kinds, whose messages may quote the file
            return Answer(problem=f"it is damaged, or is no {kind} file")
        if not passages:
            return Answer(problem="it holds no text")
        if len(passages) > MAX_FILE_PASSAGES:
            return Answer(problem=f"it has more than {MAX_FILE_PASSAGES:,} passages. Split it")
        try:
            self.store.put(folder, job.path, File(job.signature, len(passages), document.gap), passages)
        except sqlite3.Error as error:
            return Answer(fault=str(error))
        return Answer(len(passages), document.gap)

    def _bytes(self, location: Location) -> bytes:
        try:
            with Root(self.root, serves_hidden=False).open(location) as descriptor:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise UnreadableError("it is not a file")
                if status.st_size > self.max_bytes:
                    raise UnreadableError(f"it is larger than {self.max_bytes:,} bytes (max_bytes)")
                with open(descriptor, "rb", closefd=False) as file:
                    return file.read(status.st_size)
        except OSError as error:
            raise UnreadableError(f"it cannot be opened ({error.strerror})") from None


def main() -> None:
    root, store, encoding, max_bytes, seconds, memory_mb = json.loads(sys.argv[1])
    os.nice(_NICENESS)
    sys.setrecursionlimit(_DEEPEST)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
    worker = Worker(root, Store(Path(store)), encoding, max_bytes)
    print("ready", flush=True)  # noqa: T201
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        answer = worker.answer(Job(*json.loads(line)))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)  # noqa: T201


if __name__ == "__main__":
    main()
