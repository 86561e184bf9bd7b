"""`reach fixture`, the process behind `agent_reach.testing.stack`, which an SDK of another release may run."""

import os
import sys
from pathlib import Path

import typer

from agent_reach.common import exact_json
from agent_reach.common.problems import CatalogError
from agent_reach.validation.files import CatalogFiles

app = typer.Typer()


@app.command(hidden=True)
def fixture(catalog: Path, values: Path, folder: Path) -> None:
    """Run a stack on free ports, print one line of JSON about it, and stop when stdin has a line or ends."""
    from agent_reach.cli.dev.stack import DevStack  # no other command should wait for the Redis client to load

    with os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1, encoding="utf-8") as report:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what the servers print is no part of the report
        try:
            files = CatalogFiles(catalog, variables=values)
            with DevStack(folder) as stack:
                stack.apply(files)
                started = {"sidecars": stack.sidecars, "control_plane": stack.control_plane, "token": stack.token}
                print(exact_json.dumps(started), file=report)
                sys.stdin.readline()
        except CatalogError as error:
            print(exact_json.dumps({"problems": error.problems}), file=report)
        except (ValueError, OSError) as error:
            print(exact_json.dumps({"error": str(error)}), file=report)
