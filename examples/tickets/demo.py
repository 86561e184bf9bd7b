"""Starts the ticket service and `reach dev`, makes a few calls, and stays up for yours. `make demo` runs it."""

import contextlib
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from agent_reach import Client
from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.ports import free_address
from agent_reach.cli.dev.session import running_session
from agent_reach.common import exact_json

HERE = Path(__file__).parent

TOUR = [
    ("An allowed query. The sidecar adds the token, and drops the staff's note.", "tickets.get", {"id": 1}),
    ("An allowed action.", "tickets.create", {"project": "CS-001", "subject": "The printer is on fire"}),
    ("Denied: this agent may not use that project.", "tickets.create", {"project": "HR-001", "subject": "A raise"}),
    ("Denied: to this agent, a capability with no grant does not exist.", "tickets.delete", {"id": 1}),
    ("A mistake, explained so that a model can correct it.", "tickets.get", {"id": "the first"}),
    ("Rate-limited: three searches a minute are allowed.", "tickets.search", {"text": "password"}),
    ("", "tickets.search", {"text": "printer"}),
    ("", "tickets.search", {"text": "refund"}),
    ("", "tickets.search", {"text": "invoice"}),
]

THINGS_TO_TRY = """
Try these in another terminal, in {folder}:

  {grpcurl} -plaintext -d '{{"capability": "tickets.get", "params_json": "{{\\"id\\": 2}}"}}' \\
      {sidecar} agent_reach.v1.Sidecar/ReachOnce

  {bin}/python -c 'from agent_reach import Client; print(Client("{sidecar}").call("tickets.get", {{"id": 2}}))'

  {bin}/reach audit
  {bin}/reach budget

Or edit {catalog}: saving it applies it."""


def start(children, folder):
    """Returns the sidecar's address."""
    env = os.environ | {"TICKETS_TOKEN": secrets.token_hex(16)}
    service = free_address()
    children.start("ticket service", [sys.executable, HERE / "service.py", "--port", service.rpartition(":")[2]], env)
    (folder / "vars.yaml").write_text(f"TICKETS_URL: http://{service}\n")
    options = ["--vars", folder / "vars.yaml", "--state-dir", folder / "state"]
    reach = Path(sys.executable).with_name("reach")
    children.start("`reach dev` command", [reach, "dev", HERE / "catalog.yaml", *options], env)
    children.wait_until(running_session, "reach dev")
    return running_session().sidecars["support"]


def tour(client):
    for heading, capability, params in TOUR:
        if heading:
            print(f"\n{heading}")
        print(f"  > {capability} {exact_json.dumps(params)}")
        outcome = client.call(capability, params)
        error = outcome.error
        print(f"    {error.code}: {error.message} {error.suggestion}" if error else f"    OK {outcome.data_json}")


def main():
    if running_session():
        sys.exit("`reach dev` is already running in this folder. Stop it first.")
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background job starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as folder, Children() as children:
        sidecar = start(children, Path(folder))
        with Client(sidecar) as client:
            tour(client)
        grpcurl = shutil.which("grpcurl")
        print(
            THINGS_TO_TRY.format(
                folder=Path.cwd(),
                sidecar=sidecar,
                grpcurl=os.path.relpath(grpcurl) if grpcurl else "grpcurl",
                bin=os.path.relpath(Path(sys.executable).parent),
                catalog=os.path.relpath(HERE / "catalog.yaml"),
            ),
            flush=True,
        )
        if sys.stdin.isatty():
            print("Ctrl-C stops the demo.", flush=True)
            while True:
                time.sleep(0.5)
                children.check()


if __name__ == "__main__":
    main()
