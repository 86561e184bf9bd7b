"""Claims a folder for one `reach dev`, and tells the other `reach` commands in that folder about it.

The files hold secrets, so they are private. The session file counts only while `reach dev` holds its lock, so one that
a crash left behind, or that came with a checkout, sends no command anywhere.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from agent_reach.cli.dev.children import START_SECONDS

SESSION_FILE = Path(".reach/dev.json")


def private_folder(folder: Path) -> None:
    """Creates a folder that neither other users nor git look into."""
    try:
        folder.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        return
    (folder / ".gitignore").write_text("*\n")


def open_exclusively(path: Path) -> IO[str]:
    """Opens a file for its owner alone, and holds its lock until it is closed. Its content is kept."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise OSError(f"Another `reach dev` is using {path.parent.resolve()}. Stop it first.") from None
    os.fchmod(file.fileno(), 0o600)
    return file


def _is_held(file: IO[bytes]) -> bool:
    """Whether a process has the file open through `open_exclusively`."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


class Session(msgspec.Struct):
    control_plane: str
    token: str  # an admin's
    sidecars: dict[str, str]  # addresses by agent
    catalog: str = ""  # the paths that it was given
    variables: str = ""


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
            while _is_held(file) and time.monotonic() < give_up:
                if announced := SESSION_FILE.read_bytes():
                    return msgspec.json.decode(announced, type=Session)
                time.sleep(0.05)
    except (OSError, msgspec.DecodeError):
        pass
    return None
