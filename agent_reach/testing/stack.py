"""The real product for one test module: what `reach dev` runs, on free ports and with state of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agent_reach import Client
from agent_reach.cli.dev.stack import DevStack
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.problems import suggest
from agent_reach.validation.files import CatalogFiles

COMMAND_SECONDS = 60


class Reach:
    def __init__(self, stack: DevStack, env: Mapping[str, str], cleanup: ExitStack) -> None:
        self._stack, self._env, self._cleanup = stack, env, cleanup

    def address(self, agent: str) -> str:
        """Of the agent's sidecar, for an `AsyncClient` or for REACH_SIDECAR."""
        if agent not in self._stack.sidecars:
            raise ValueError(f"The catalog has no agent {agent!r}. {suggest(agent, self._stack.sidecars)}")
        return self._stack.sidecars[agent]

    def client(self, agent: str) -> Client:
        """It is closed with the stack."""
        return self._cleanup.enter_context(Client(self.address(agent)))

    def command(self, *arguments: str) -> str:
        """Runs `reach` as an operator, and returns what it printed. Raises `ChildProcessError` if it fails."""
        access = {"REACH_TOKEN": self._stack.token, "REACH_CONTROL_PLANE": self._stack.control_plane}
        command = [sys.executable, "-P", "-m", "agent_reach.cli", *arguments]
        env = {**os.environ, **self._env, **access}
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
    """`variables` fill in the catalog's `${NAME}`, and `env` holds its secrets. Raises `CatalogError`."""
    # The shell's own settings may name a real database or webhook, and a test should download no model.
    unset = {name: "" for name in os.environ if name.startswith("REACH_")}
    env = {**unset, "REACH_EMBEDDING_MODEL": "none", **(env or {})}
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-test-")))
        (folder / "vars.json").write_bytes(exact_json.encode(dict(variables or {})))
        files = CatalogFiles(Path(catalog), variables=folder / "vars.json")
        stack = cleanup.enter_context(DevStack(folder / "state", env=env))
        stack.apply(files)
        yield Reach(stack, env, cleanup)
