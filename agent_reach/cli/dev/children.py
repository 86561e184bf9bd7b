"""Child processes that never outlive their parent.

Children run in a process group of their own, so Ctrl-C reaches only the parent, which stops them in order. The group's
leader is a shell that reads a pipe from the parent. However the parent ends, `kill -9` included, the pipe closes and
the shell kills the group.
"""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

START_SECONDS = 60
STOP_SECONDS = 10


class Children:
    def __enter__(self) -> Self:
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        return self

    def __exit__(self, *exception: object) -> None:
        with self._leader:
            for process in reversed(self._running.values()):
                _stop(process)

    def start(self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self._running[name] = subprocess.Popen(
            [str(word) for word in command], env=env, stdin=subprocess.DEVNULL, process_group=self._leader.pid
        )

    def check(self) -> None:
        """Raises `ChildProcessError` if a child has ended by itself."""
        for name, process in self._running.items():
            if process.poll() is not None:
                raise ChildProcessError(f"The {name} exited with status {process.returncode}.")

    def wait_until(self, ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Gave up waiting for {what} after {START_SECONDS} s.")
            time.sleep(0.02)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
