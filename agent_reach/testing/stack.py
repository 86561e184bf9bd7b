"""The real product for one test module: what `reach dev` runs, on free ports and with state of its own.

The SDK holds no server, so the stack is a process of the full package, which may be installed in another environment.
"""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.problems import CatalogError, Problem, suggest
from agent_reach.sdk.sync import Client

COMMAND_SECONDS = 60


class _Report(msgspec.Struct):
    """What `reach fixture` prints: where the stack is, or why there is none."""

    sidecars: dict[str, str] = {}
    control_plane: str = ""
    token: str = ""
    problems: list[Problem] = []
    error: str = ""


class Reach:
    def __init__(self, report: _Report, program: list[str], env: Mapping[str, str], cleanup: ExitStack) -> None:
        self._report, self._program, self._env, self._cleanup = report, program, env, cleanup

    def address(self, agent: str) -> str:
        """The address of the agent's sidecar, for an `AsyncClient` or for REACH_SIDECAR."""
        if agent not in self._report.sidecars:
            raise ValueError(f"The catalog has no agent {agent!r}. {suggest(agent, self._report.sidecars)}")
        return self._report.sidecars[agent]

    def client(self, agent: str) -> Client:
        """A client of the agent's sidecar, which is closed with the stack."""
        return self._cleanup.enter_context(Client(self.address(agent)))

    def command(self, *arguments: str) -> str:
        """Runs `reach` as an operator, and returns what it printed. Raises `ChildProcessError` if it fails."""
        access = {"REACH_TOKEN": self._report.token, "REACH_CONTROL_PLANE": self._report.control_plane}
        command, env = [*self._program, *arguments], {**os.environ, **self._env, **access}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=COMMAND_SECONDS)
        if done.returncode:
            raise ChildProcessError(f"`reach {' '.join(arguments)}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def records(self, *arguments: str) -> list[Json]:
        """What a command prints with --json."""
        return [exact_json.loads(line) for line in self.command(*arguments, "--json").split("\n") if line]


@contextmanager
def running(
    catalog: Path | str, *, variables: Mapping[str, Json] | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Reach]:
    """`variables` fill in the catalog's `${NAME}`, and `env` holds its secrets.

    Raises `CatalogError`, `ChildProcessError` if a server does not start, and `FileNotFoundError` without `reach`.
    """
    program = _reach_program()
    # The shell's own settings may name a real database or webhook, and a test should download no model.
    unset = {name: "" for name in os.environ if name.startswith("REACH_")}
    env = {**unset, "REACH_EMBEDDING_MODEL": "none", **(env or {})}
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-test-")))
        (folder / "vars.json").write_bytes(exact_json.encode(dict(variables or {})))
        command = [*program, "fixture", "--", *map(str, (catalog, folder / "vars.json", folder / "state"))]
        yield Reach(cleanup.enter_context(_started(command, env)), program, env, cleanup)


def _reach_program() -> list[str]:
    if importlib.util.find_spec("agent_reach.cli"):
        return [sys.executable, "-P", "-m", "agent_reach.cli"]
    if program := shutil.which("reach"):
        return [program]
    raise FileNotFoundError(
        "The real stack needs the `reach` command, and only agent-reach-sdk is installed. Put it on PATH with "
        "`uv tool install .` in a checkout of Agent-Reach, or test with agent_reach.testing.FakeClient."
    )


@contextmanager
def _started(command: list[str], env: Mapping[str, str]) -> Iterator[_Report]:
    # In a session of its own, Ctrl-C reaches only the tests, which then stop the stack in order.
    pipe, env = subprocess.PIPE, {**os.environ, **env}
    with subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env=env, start_new_session=True) as process:
        assert process.stdin and process.stdout
        try:
            if not (line := process.stdout.readline()):
                raise ChildProcessError(f"`reach` exited with status {process.wait()} before the stack had started.")
            report = msgspec.json.decode(line, type=_Report)
            if report.problems:
                raise CatalogError(*report.problems)
            if report.error:
                raise ChildProcessError(report.error)
            yield report
        finally:
            # Closing the pipe is not enough, because a process that a test forked may hold it open.
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(b"\n")
