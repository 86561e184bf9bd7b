"""A child process with a clean environment, in a process group of its own that ends with it."""

import asyncio
import errno
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import cast

from agent_reach.catalog.spec import Spec
from agent_reach.common.failure import invalid_params
from agent_reach.connectors.base import Credential

STDOUT, STDERR = 1, 2

_LAST_OUTPUT_WAIT = 1.0  # seconds; a daemon that left the group can hold the pipes open for ever


class NotStartedError(ConnectionError):
    """No process was created."""


class ProcessSettings(Spec):
    cwd: str | None = None
    """The working folder of the program that is run. The default is the sidecar's."""
    env: dict[str, str | int] = {}
    """Variables to add to the program's environment, which otherwise has only `PATH` and `LANG`."""
    credential_env: str | None = None
    """The variable in which the program is given the connector's `credential`."""

    def environment(self, credential: Credential | None) -> dict[str, str]:
        """Of the sidecar's own variables, which include its token, only PATH is passed on."""
        env = {"PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8"}
        env |= {name: str(value) for name, value in self.env.items()}
        if credential and self.credential_env:
            env[self.credential_env] = credential.prefix + credential.secret
        elif credential or self.credential_env:
            raise NotStartedError("the connector needs both `credential` and `credential_env`, or neither")
        return env


class Child(asyncio.SubprocessProtocol):
    """`on_output` is given the stream's number and some bytes. If it returns false, the group is killed."""

    def __init__(self, on_output: Callable[[int, bytes], bool]) -> None:
        self._on_output = on_output
        self._transport: asyncio.SubprocessTransport | None = None
        self._is_stopped = False
        self.exited = asyncio.Event()
        self._pipes_closed = asyncio.Event()

    def write(self, data: bytes) -> None:
        if stdin := self._open_input():
            stdin.write(data)

    def close_input(self) -> None:
        if stdin := self._open_input():
            stdin.close()

    def _open_input(self) -> asyncio.WriteTransport | None:
        stdin = self._transport and self._transport.get_pipe_transport(0)
        return cast(asyncio.WriteTransport, stdin) if stdin and not stdin.is_closing() else None

    async def exit_code(self) -> int:
        """Waits for the process to end, and for the last of its output. A signal's number is negative."""
        await self.exited.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_OUTPUT_WAIT):
                await self._pipes_closed.wait()
        assert self._transport
        return cast(int, self._transport.get_returncode())

    def _kill(self) -> None:
        if self._transport and not self.exited.is_set():
            self._kill_group()

    def stop(self) -> None:
        self._is_stopped = True
        self._kill()
        if self._transport and self.exited.is_set():
            self._transport.close()

    def _kill_group(self) -> None:
        assert self._transport
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        if self._is_stopped:
            self.stop()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self._on_output(fd, data):
            self._kill()

    def process_exited(self) -> None:
        self._kill_group()
        self.exited.set()
        if self._is_stopped:
            self.stop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipes_closed.set()


@asynccontextmanager
async def running(
    argv: Sequence[str],
    settings: ProcessSettings,
    credential: Credential | None,
    on_output: Callable[[int, bytes], bool],
) -> AsyncIterator[Child]:
    """Raises `NotStartedError` if the program cannot be started."""
    child = Child(on_output)
    env = settings.environment(credential)
    pipe = subprocess.PIPE
    starting = asyncio.get_running_loop().subprocess_exec(
        lambda: child, *argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=settings.cwd, env=env, start_new_session=True
    )
    try:
        try:
            # The event loop's own answer to a cancellation would kill the process but not its group.
            await asyncio.shield(starting)
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise invalid_params("The arguments are too long for a command line.") from None
            place = f" in {settings.cwd}" if settings.cwd else ""
            raise NotStartedError(f"{argv[0]} did not start{place} ({error.strerror})") from None
        yield child
    finally:
        child.stop()
