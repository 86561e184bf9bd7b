"""Files that hold the stack's secrets, and locks that end with their process."""

import fcntl
import os
from pathlib import Path
from typing import IO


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


def is_held(file: IO[bytes]) -> bool:
    """Whether a process has the file open through `open_exclusively`."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
