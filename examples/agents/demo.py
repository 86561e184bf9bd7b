"""Starts `reach dev`, the writer and the analyst, and runs the researcher. `make demo-agents` runs it.

The agents are plain code where yours would ask a model.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_reach import Client
from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.session import running_session

HERE = Path(__file__).resolve().parent


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Children() as children:
        Path("vars.yaml").write_text(f"SALES_FOLDER: {HERE}\n")
        reach = Path(sys.executable).with_name("reach")
        children.start("`reach dev` command", [reach, "dev", HERE / "catalog.yaml", "--vars", "vars.yaml"], os.environ)
        children.wait_until(running_session, "reach dev")
        sidecars = running_session().sidecars

        def environment_of(agent):
            return os.environ | {"REACH_SIDECAR": sidecars[agent]}

        children.start("writer", [sys.executable, HERE / "writer.py"], environment_of("writer"))
        with Client(sidecars["analyst"]) as analyst:
            children.wait_until(lambda: analyst.resolve("write a brief").candidates, "the writer")
        children.start("analyst", [sys.executable, HERE / "analyst.py"], environment_of("analyst"))
        subprocess.run([sys.executable, HERE / "researcher.py"], env=environment_of("researcher"), check=True)


if __name__ == "__main__":
    main()
