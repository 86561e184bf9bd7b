"""Child processes that never outlive their parent.

Children run in a process group of their own, so Ctrl-C reaches only the parent, which stops them in order. The group's
leader is a shell that reads a pipe from the parent. However the parent ends, `kill -9` included, the pipe closes and
the shell kills the group.
"""

import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from agent_reach.core.audit.display import plain

START_SECONDS = 60
STOP_SECONDS = 10


class Children:
    def __enter__(self) -> Self:
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._logs: dict[str, Path | None] = {}
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        return self

    def __exit__(self, *exception: object) -> None:
        with self._leader:
            for process in reversed(self._running.values()):
                _stop(process)

    def start(
        self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None, *, log: Path | None = None
    ) -> None:
        """With no `log`, the child writes where its parent does."""
        self._logs[name] = log
        with log.open("ab") if log else nullcontext() as output:
            self._running[name] = subprocess.Popen(
                [str(word) for word in command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._leader.pid,
            )

    def check(self) -> None:
        """Raises `ChildProcessError` if a child has ended by itself."""
        for name, process in self._running.items():
            if process.poll() is not None:
                raise ChildProcessError(_exit_message(name, process.returncode, self._logs[name]))

    def wait_until(self, ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Gave up waiting for {what} after {START_SECONDS} s.")
            time.sleep(0.02)


def _exit_message(name: str, status: int, log: Path | None) -> str:
    ending = f"exited with status {status}" if status >= 0 else f"was ended by a signal ({signal.strsignal(-status)})"
    if log is None:
        return f"The {name} {ending}."
    # A program that fails gives its reason last. One that was killed or told to stop gives none.
    reason = log.read_text(errors="replace").strip().rpartition("\n")[2] if status > 0 else ""
    return f"The {name} {ending}. {plain(reason)}".rstrip() + f"\nIts log is {log}."


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
