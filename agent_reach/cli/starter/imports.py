"""An imported file that can be made again: its first line is the command that printed it."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from agent_reach.catalog.documents import Document
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject

_COMMAND = "# reach import "
_NOTICE = "# `reach import again` replaces this file, so make your changes under `overrides` in another. Checksum: "
_SECRET_NAME = re.compile("key|token|secret|sig|pass|auth|code|credential", re.IGNORECASE)


def with_command(arguments: Sequence[str], text: str) -> bytes:
    """The file for what `reach import` printed when it was given `arguments`."""
    command = shlex.join(map(_without_secrets, arguments))
    if not command.isprintable():
        raise ValueError(f"{command!r} has a line break or a control character. Remove it.")
    return f"{_COMMAND}{command}\n{_NOTICE}{_checksum(Document('import.yaml', text.encode()).value)}\n{text}".encode()


def has_command(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(_COMMAND)) == _COMMAND


def import_again(path: Path, *, discard_edits: bool) -> str:
    """Replaces the file, and says what changed. Raises `ValueError`, and then the file is as it was."""
    if not has_command(path):
        raise ValueError(f"{path} does not say how it was imported. Start it with a line `{_COMMAND}...`.")
    data = path.read_bytes()
    command, notice, *_ = [*data.decode("utf-8-sig").splitlines(), ""]
    before = None if discard_edits else Document(str(path), data).value
    if not discard_edits and notice.startswith(_NOTICE) and notice.removeprefix(_NOTICE) != _checksum(before):
        fix = "Move the edits to `overrides`, and then give --discard-edits."
        raise ValueError(f"{path} has been edited, and importing again would lose that. {fix}")
    arguments = shlex.split(command.removeprefix(_COMMAND))
    if arguments[:1] == ["again"]:
        raise ValueError(f"{path}:1: Name an importer, such as `{_COMMAND}openapi`.")
    done = subprocess.run([sys.executable, "-P", "-m", "agent_reach.cli", "import", *arguments], capture_output=True)
    if done.returncode or not done.stdout.startswith(b"#"):
        raise ValueError(
            f"{done.stderr.decode(errors='replace')}{path} stays as it was. Its first line is the command."
        )
    *notes, _count = done.stderr.decode(errors="replace").splitlines()
    _replace(path, with_command(arguments, done.stdout.decode()))
    return "\n".join([*notes, f"Wrote {path}.", *_changes(before, Document(str(path), done.stdout).value)])


def _replace(path: Path, content: bytes) -> None:
    """In one step, so that neither a full disk nor `reach dev` meets half a file."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)


def _changes(before: Json, after: JsonObject) -> list[str]:
    """A grant by pattern covers a new query at once, so each is named."""
    if not isinstance(before, dict):
        return []
    old, new = before.get("capabilities") or {}, after["capabilities"]
    groups = {
        "New queries": [name for name in new if name not in old and new[name]["kind"] == "query"],
        "New actions": [name for name in new if name not in old and new[name]["kind"] != "query"],
        "Changed": [name for name in new if name in old and new[name] != old[name]],
        "Removed": [name for name in old if name not in new],
        "Changed connectors": [
            name for name, entry in after["connectors"].items() if entry != before.get("connectors", {}).get(name)
        ],
    }
    lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
    return lines or ["No capability or connector has changed."]


def _checksum(value: Json) -> str:
    """Of the values, so that a formatter or another system's line ends do not count as an edit."""
    return exact_json.digest(value)[:12]


def _without_secrets(argument: str) -> str:
    """A catalog is kept in version control, and a document's URL can hold a password or a token."""
    if not argument.lower().startswith(("http://", "https://")):
        return argument
    url = urlsplit(argument)
    pairs = parse_qsl(url.query, keep_blank_values=True)
    kept = [pair for pair in pairs if not _SECRET_NAME.search(pair[0])]
    query = url.query if kept == pairs else urlencode(kept)
    return url._replace(netloc=url.netloc.rpartition("@")[2], query=query).geturl()
