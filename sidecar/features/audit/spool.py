"""Audit records that the control plane has not stored yet: a file for each batch, and a line for each record.

- `append` returns once the kernel has the record, so a process that is killed loses none. It waits for no disk.
- A batch is only delivered once it is sealed, so its id always stands for the same records, whoever delivers it.
- A batch that the disk does not take is kept in memory. Nothing is dropped: `full` tells the caller to take no more.
- Each agent has a folder of its own, because the control plane credits a batch to whoever delivers it, and sidecars of
  several agents may share a state directory.
"""

import fcntl
import logging
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError

from agent_reach.common.exact_json import digest
from agent_reach.common.user_ids import unverified_claims
from agent_reach.core.audit.record import Record
from agent_reach.v1.audit_pb2 import AuditBatch

BATCH_RECORDS = 1000
BATCH_BYTES = 2**20
MAX_MEMORY_BYTES = 32 * 2**20
_BLOCK = 4096  # what the smallest file takes
_LINES = ".jsonl"
_MESSAGE = ".batch"  # an `AuditBatch`, as earlier releases spooled it

_record_decoder = msgspec.json.Decoder(Record)

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Batch:
    name: str  # the time at which it began, and its id
    path: Path | None = None  # None while it is in memory
    lines: bytearray = field(default_factory=bytearray)
    size: int = 0
    records: int = 0  # as far as this process wrote them
    synced_size: int = 0


class Spool:
    """`on_trouble` is told of each failure of the disk."""

    def __init__(self, root: Path, token_file: Path, max_bytes: int, on_trouble: Callable[[OSError], None]) -> None:
        self.sealed: deque[Batch] = deque()  # oldest first
        self.open: Batch | None = None
        self.full = False
        self._root, self._token_file, self._max_bytes, self._on_trouble = root, token_file, max_bytes, on_trouble
        self._descriptor: int | None = None  # of the open batch's file
        self._disk_bytes = self._memory_bytes = 0  # of sealed batches
        self._folder: Path | None = None

    def resume(self) -> None:
        """Takes over what earlier processes left."""
        try:
            paths = sorted(self._own_folder().glob("*")) if self._root.is_dir() else []
        except OSError as error:
            return self._on_trouble(error)
        for path in (each for each in paths if each.suffix in (_LINES, _MESSAGE)):
            # A living sidecar locks its open batch before it writes to it.
            with suppress(OSError), path.open("rb") as file:
                if (size := path.stat().st_size) and _lock(file.fileno()):
                    self._queue(Batch(path.stem, path, size=size, synced_size=size))
        return None

    def append(self, line: bytes) -> None:
        if self.open and (self.open.records >= BATCH_RECORDS or self.open.size + len(line) > BATCH_BYTES):
            self.seal()
        batch = self.open or self._begin()
        if self._descriptor is not None:
            try:
                _write(self._descriptor, line)
            except OSError as error:
                self._on_trouble(error)
                self.seal()  # half a line at its end is never delivered
                batch = self.open = Batch(_new_name())
        if batch.path is None:
            batch.lines += line
        batch.size += len(line)
        batch.records += 1

    def seal(self) -> None:
        batch, descriptor, self.open, self._descriptor = self.open, self._descriptor, None, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)
        if batch and batch.size:
            self._queue(batch)
        elif batch and batch.path:
            with suppress(OSError):
                batch.path.unlink()

    def oldest(self) -> AuditBatch | None:
        """None if there is none, or if it cannot be read just now and has gone to the back."""
        while self.sealed:
            batch = self.sealed[0]
            try:
                if batch.path and batch.path.suffix == _MESSAGE:
                    return AuditBatch.FromString(batch.path.read_bytes())
                return _message(batch, _whole_lines(batch))
            except FileNotFoundError:  # another sidecar of this agent has delivered it
                self._forget()
            except DecodeError:
                self.set_aside()
            except OSError as error:  # such as too many open files, which passes
                self._on_trouble(error)
                self.sealed.rotate(-1)
                break
        return None

    def salvage(self) -> tuple[AuditBatch | None, int]:
        """The oldest batch without its damaged records, if any is left, and how many those were."""
        batch, lines = self.sealed[0], []
        with suppress(OSError):
            lines = [] if batch.path and batch.path.suffix == _MESSAGE else _whole_lines(batch)
        sound = list(filter(_is_record, lines))
        return _message(batch, sound) if sound else None, len(lines) - len(sound)

    def remove_oldest(self) -> None:
        if path := self._forget().path:
            with suppress(OSError):  # delivering it again is harmless
                path.unlink()

    def set_aside(self) -> None:
        """Keeps the oldest batch for a person to look at, so that it holds up no other."""
        if path := self._forget().path:
            with suppress(OSError):
                path = path.replace(path.with_suffix(".damaged"))
            log.error("A batch of audit records is damaged, and is kept as %s", path)

    def leave_memory(self) -> None:
        """Moves what waits in memory to the disk, as far as that takes it."""
        if self.open and self.open.path is None:
            self.seal()
        for batch in [each for each in self.sealed if each.path is None] if self._memory_bytes else ():
            if not (path := self._written(batch.name, batch.lines)):
                return
            self._count(batch, -1)
            batch.path, batch.lines = path, bytearray()
            self._count(batch, 1)

    def take_unsynced(self) -> list[Path]:
        """The files that have grown since this was last asked, for `sync`."""
        paths = []
        for batch in filter(None, (*self.sealed, self.open)):
            if batch.path and batch.synced_size < batch.size:
                batch.synced_size = batch.size
                paths.append(batch.path)
        return paths

    def _begin(self) -> Batch:
        batch = self.open = Batch(_new_name())
        try:
            path = self._own_folder() / f"{batch.name}{_LINES}"
            self._descriptor, batch.path = _create(path), path
        except OSError as error:
            self._on_trouble(error)
        return batch

    def _written(self, name: str, lines: bytes | bytearray) -> Path | None:
        with suppress(OSError):
            path = self._own_folder() / f"{name}{_LINES}"
            part = path.with_suffix(".part")
            try:
                with open(_create(part), "wb") as file:
                    file.write(lines)
                return part.replace(path)
            finally:
                part.unlink(missing_ok=True)
        return None

    def _own_folder(self) -> Path:
        if self._folder is None:
            self._folder = self._root / digest(_holder(self._token_file))[:16]
        return self._folder

    def _queue(self, batch: Batch) -> None:
        self.sealed.append(batch)
        self._count(batch, 1)

    def _forget(self) -> Batch:
        self._count(batch := self.sealed.popleft(), -1)
        return batch

    def _count(self, batch: Batch, sign: int) -> None:
        if batch.path:
            self._disk_bytes += sign * -(-batch.size // _BLOCK) * _BLOCK
        else:
            self._memory_bytes += sign * batch.size
        self.full = self._disk_bytes >= self._max_bytes or self._memory_bytes >= MAX_MEMORY_BYTES


def sync(paths: Iterable[Path]) -> None:
    """Makes the files outlast a loss of power. It waits for the disk, and so is called from a thread."""
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())


def _new_name() -> str:
    return f"{time.time_ns():020d}-{secrets.token_hex(12)}"


def _create(path: Path) -> int:
    if not path.parent.is_dir():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    _lock(descriptor)
    return descriptor


def _lock(descriptor: int) -> bool:
    """False if another process holds the file. A file system without locks takes it that none does."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _write(descriptor: int, data: bytes) -> None:
    while data := data[os.write(descriptor, data) :]:
        pass


def _whole_lines(batch: Batch) -> list[bytes]:
    """A last line that was cut short is of a call that was not answered, or is in the next batch too."""
    return (batch.path.read_bytes() if batch.path else bytes(batch.lines)).split(b"\n")[:-1]


def _message(batch: Batch, lines: list[bytes]) -> AuditBatch:
    return AuditBatch(id=batch.name.partition("-")[2], records=b"[%b]" % b",".join(lines))


def _is_record(line: bytes) -> bool:
    try:
        _record_decoder.decode(line)
    except ValueError:
        return False
    return True


def _holder(token_file: Path) -> str:
    """Whom the token names, which stays the same when it is renewed."""
    if claims := unverified_claims(token_file.read_text(encoding="utf-8-sig", errors="replace")):
        return str(claims.get("sub"))
    raise OSError(f"{token_file} holds no token")
