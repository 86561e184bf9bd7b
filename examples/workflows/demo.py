"""Runs the two workflows, and shows each request that they make. `make workflows-demo` runs it."""

import os
import sys
import tempfile
import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path

import office
from aiosmtpd.controller import Controller

from agent_reach import Client
from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.ports import free_address
from agent_reach.cli.dev.stack import DevStack
from agent_reach.validation.files import CatalogFiles

HERE = Path(__file__).parent
MEETING = {"day": "2027-03-01", "topic": "Planning", "team": "team@example.com"}


def start(cleanup):
    """Returns clients for the assistant and the analyst."""
    services = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), office.Services))
    threading.Thread(target=services.serve_forever).start()
    cleanup.callback(services.shutdown)
    smtp_address = free_address()
    smtp = Controller(office.Mailbox(), "127.0.0.1", int(smtp_address.rpartition(":")[2]), ready_timeout=60)
    smtp.start()
    cleanup.callback(smtp.stop)

    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    (folder / "vars.yaml").write_text(f"OFFICE_URL: http://127.0.0.1:{services.server_port}\n")
    stack = cleanup.enter_context(DevStack(folder / "state", env={"REACH_EMBEDDING_MODEL": "none"}))
    stack.apply(CatalogFiles(HERE / "catalog", variables=folder / "vars.yaml"))
    assistant, analyst = (cleanup.enter_context(Client(stack.sidecars[agent])) for agent in ("assistant", "analyst"))

    children = cleanup.enter_context(Children())
    env = os.environ | {"REACH_SIDECAR": stack.sidecars["mailer"], "SMTP_SERVER": smtp_address}
    children.start("mailer", [sys.executable, HERE / "mailer.py"], env)
    children.wait_until(lambda: assistant.dry_run([("meetings.arrange", MEETING)]).data["allowed"], "mail.send")
    return assistant, analyst


def show(heading, client, workflow, params):
    print(f"\n{heading}")
    outcome = client.call(workflow, params, timeout=60)
    print(f"  {outcome.error.code}: {outcome.error.message}" if outcome.error else f"  OK {outcome.data_json}")


def main():
    with ExitStack() as cleanup:
        assistant, analyst = start(cleanup)
        show("The first room has just been taken, so it chooses again.", assistant, "meetings.arrange", MEETING)
        mistyped = MEETING | {"team": "taem@example.com"}
        show("The mail is refused, so it cancels the booking.", assistant, "meetings.arrange", mistyped)
        show("An XML report is archived, file by file.", analyst, "sales.close_quarter", {"quarter": "2026-Q4"})
    print(f"\nBooked: {[room for room, _ in office.bookings.values()]}\nMailed: {office.mails}")
    print(f"Archived: {office.archive}\nPosted: {office.chat}")


if __name__ == "__main__":
    main()
