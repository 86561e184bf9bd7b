"""Tells other `reach` commands in a folder about the `reach dev` that runs there.

The file counts only while `reach dev` holds its lock, so one that a crash left behind, or that came with a checkout,
sends no command anywhere.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import typer

from agent_reach.cli.dev.children import START_SECONDS
from agent_reach.cli.dev.private import is_held, open_exclusively, private_folder
from agent_reach.common.problems import suggest

SESSION_FILE = Path(".reach/dev.json")


class Session(msgspec.Struct):
    control_plane: str
    token: str  # an admin's
    sidecars: dict[str, str]  # addresses by agent


@contextmanager
def announcing() -> Iterator[Callable[[Session], None]]:
    """Claims this folder, and gives the function that announces a session in it."""
    private_folder(SESSION_FILE.parent)
    with open_exclusively(SESSION_FILE) as file:

        def announce(session: Session) -> None:
            file.seek(0)
            file.write(msgspec.json.encode(session).decode())
            file.truncate()

        file.truncate(0)
        try:
            yield announce
        finally:
            file.truncate(0)


def running_session() -> Session | None:
    """Waits for one that is starting, or a command would go to the default address, which may be another's."""
    try:
        with SESSION_FILE.open("rb") as file:
            give_up = time.monotonic() + START_SECONDS
            while is_held(file) and time.monotonic() < give_up:
                if announced := SESSION_FILE.read_bytes():
                    return msgspec.json.decode(announced, type=Session)
                time.sleep(0.05)
    except (OSError, msgspec.DecodeError):
        pass
    return None


def sidecar_address(given: str | None) -> str | None:
    """Where `--sidecar` leads. Under `reach dev` it may name an agent, and it defaults to the first."""
    session = running_session()
    if session is None:
        return given
    if not given:
        return next(iter(session.sidecars.values()), None)
    if given not in session.sidecars and ":" not in given:
        raise typer.BadParameter(f"`reach dev` has no agent {given!r}. {suggest(given, session.sidecars)}")
    return session.sidecars.get(given, given)
