"""`reach dev` as a user runs it: a command, in a folder with a catalog."""

import os
import re
import subprocess
import sys
from pathlib import Path

from agent_reach import Client
from tests.support.processes import PATIENCE, eventually
from tests.support.tools import tool

REACH = Path(sys.executable).with_name("reach")
ANY_PORTS = {f"REACH_{server}PORT": "0" for server in ("", "CONTROL_PLANE_", "WEBHOOK_", "CONSOLE_", "PORTAL_")}


def environment(*, redis=True, **variables):
    """With none of the developer's settings, and with redis-server as the only program on PATH, or with none."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("REACH_", "PYTHON"))}
    path = str(Path(tool("redis-server")).parent) if redis else os.devnull
    return inherited | ANY_PORTS | {"PATH": path, "REACH_EMBEDDING_MODEL": "none"} | variables


class Dev:
    def __init__(self, folder, *arguments, reach=REACH, **options):
        self.folder, self._arguments, self._reach = folder, arguments, reach
        self._env = environment(**options)

    def __enter__(self):
        with (self.folder / "dev.log").open("w") as log:
            command = [self._reach, "dev", *self._arguments]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self._env, stdout=log, stderr=log)
        try:
            self.wait_for("Ready")
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(PATIENCE)

    @property
    def output(self):
        return (self.folder / "dev.log").read_text()

    def wait_for(self, pattern):
        def printed():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return eventually(printed, f"{pattern!r} in {self.folder}/dev.log")

    def call(self, agent, capability, params=None):
        with Client(self.wait_for(rf"Sidecar of {agent}: (\S+)")[1]) as client:
            return client.call(capability, params)

    def reach(self, *arguments):
        """Runs another command in the same folder."""
        command = [self._reach, *arguments]
        return subprocess.run(command, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=PATIENCE)
