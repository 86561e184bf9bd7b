"""Has files read by a child process, so that a file that crashes, hangs or exhausts a parser costs only itself."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from typing import NamedTuple

from agent_reach.common.background import Background
from agent_reach.connectors.documents.spec import DocumentsSettings
from agent_reach.connectors.documents.store import File, Store
from agent_reach.connectors.processes import STDOUT, Child, NotStartedError, ProcessSettings, running

_WORKER = "agent_reach.connectors.documents.worker"
_IDLE = 2.0  # seconds after which the process ends, and gives its memory back
_STALLED = 600.0  # seconds; the process limits its own processor time, so this is for a disk that hangs
_LAST_WORDS = 300  # bytes of its standard error


class Job(NamedTuple):
    home: str
    folder: str
    path: str
    signature: str


class Answer(NamedTuple):
    passages: int = 0
    problem: str = ""
    fault: str = ""  # of the store or the process, and not of the file


class Reader:
    """Reads one file at a time into the store, in the order of asking, so that folders take turns."""

    def __init__(self, settings: DocumentsSettings, store: Store, background: Background) -> None:
        self._settings, self._store = settings, store
        self._jobs: asyncio.Queue[tuple[Job, asyncio.Future[Answer]]] = asyncio.Queue()
        background.repeat(self._run_process)

    async def read(self, job: Job) -> File:
        """Raises `OSError` if no file could be read just now."""
        answered: asyncio.Future[Answer] = asyncio.Future()
        self._jobs.put_nowait((job, answered))
        answer = await asyncio.shield(answered)
        if answer.fault:
            raise OSError(answer.fault)
        return File(job.signature, answer.passages, answer.problem)

    async def _run_process(self) -> None:
        job, answered = await self._jobs.get()
        output, settings = _Output(), self._settings
        limits = settings.max_bytes, settings.read_timeout.seconds, settings.read_memory_mb
        options = json.dumps([settings.root, str(self._store.path), settings.encoding, *limits])
        process = ProcessSettings(env={"PYTHONPATH": os.pathsep.join(sys.path), "MALLOC_ARENA_MAX": 1})
        try:
            async with running([sys.executable, "-P", "-m", _WORKER, options], process, None, output.take) as child:
                try:
                    await self._serve(child, output, job, answered)
                finally:
                    child.stop()
                    await child.exit_code()  # so that two never hold memory at once
        except NotStartedError as error:
            answered.set_result(Answer(fault=str(error)))

    async def _serve(self, child: Child, output: "_Output", job: Job, answered: asyncio.Future[Answer]) -> None:
        """Returns when the process has died, or is not needed."""
        if await output.line(child) is None:
            raise NotStartedError(f"the process that reads files did not start ({output.last_words})")
        with suppress(TimeoutError):
            while True:
                child.write(json.dumps(job).encode() + b"\n")
                if (line := await output.line(child)) is None:
                    return answered.set_result(Answer(problem=self._cause_of_death(output.exit_code)))
                answered.set_result(Answer(*json.loads(line)))
                async with asyncio.timeout(_IDLE):
                    job, answered = await self._jobs.get()

    def _cause_of_death(self, code: int | None) -> str:
        if code in (None, -signal.SIGPROF):
            return f"reading it takes more than {self._settings.read_timeout.source} (read_timeout)"
        return f"it is damaged, or reading it takes more than {self._settings.read_memory_mb} MiB (read_memory_mb)"


class _Output:
    def __init__(self) -> None:
        self.last_words = ""
        self.exit_code: int | None = None
        self._lines = asyncio.StreamReader()

    def take(self, stream: int, data: bytes) -> bool:
        if stream == STDOUT:
            self._lines.feed_data(data)
        elif text := data[-_LAST_WORDS:].decode(errors="replace").strip():
            self.last_words = text.rpartition("\n")[2]
        return True

    async def line(self, child: Child) -> bytes | None:
        """None if the process ends or stalls first."""
        line, ended = asyncio.ensure_future(self._lines.readline()), asyncio.ensure_future(child.exit_code())
        try:
            await asyncio.wait([line, ended], timeout=_STALLED, return_when=asyncio.FIRST_COMPLETED)
            self.exit_code = ended.result() if ended.done() else None
            return line.result() if line.done() else None
        finally:
            line.cancel()
            ended.cancel()
