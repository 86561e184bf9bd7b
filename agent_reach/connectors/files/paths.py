"""From a path template to an open file, with no way out.

- Only a template's last placeholder may hold several segments, and no value may hold `..`.
- The folder that the template names before that placeholder is a fence. Links are followed only if they end inside it,
  so `{context.user}/{path}` keeps one user out of another's folder.
- The fence itself lies inside the root, and inside the folder that the context names. So in `{context.user}/notes`, a
  user cannot make `notes` a link to another's.
- The resolved path is opened one segment at a time, following no link, so one swapped in after the check fails.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agent_reach.common.exact_json import as_text, preview
from agent_reach.common.failure import invalid_params
from agent_reach.templates import ABSENT, Placeholder, Scope, Text


@dataclass(frozen=True)
class Location:
    """A path, and the fence that it must stay inside. All are relative to the root."""

    fence: Path
    path: Path
    home: Path = Path()  # which the fence must stay inside

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fence, self.path / name, self.home)

    def __str__(self) -> str:
        """The path as a caller gives it. A name that is not UTF-8 is shown with escapes."""
        return os.fsencode(self.path.relative_to(self.fence)).decode(errors="backslashreplace")


class PathTemplate:
    def __init__(self, source: str, *, names_folder: bool) -> None:
        if source.startswith("/") or ".." in source.split("/"):
            raise ValueError("A path is relative to the connector's root, and has no '..'.")
        self._text = Text(source)
        self._names_folder = names_folder
        last = self._text.placeholders[-1] if self._text.placeholders else None
        self._free = last if last and not last.reads_context else None

    def render(self, scope: Scope) -> Location:
        path, fence, home_depth = "", None, 0
        for part in self._text.parts:
            if part is self._free:
                fence = path.rpartition("/")[0]
            path += part if isinstance(part, str) else self._value(part, scope)
            if not isinstance(part, str) and part.reads_context:
                home_depth = len(Path(path).parts)
        if path.startswith("/") or ".." in path.split("/") or "\0" in path:
            raise invalid_params(f"{preview(path)} is not allowed: a path is relative, and has no '..'.")
        if fence is None:
            fence = path if self._names_folder else path.rpartition("/")[0]
        return Location(Path(fence), Path(path), Path(*Path(fence).parts[:home_depth]))

    def _value(self, placeholder: Placeholder, scope: Scope) -> str:
        value = placeholder.look_up(scope)
        text = "" if value is ABSENT or value is None else as_text(value)
        if placeholder is not self._free and (text in ("", ".") or "/" in text):
            raise invalid_params(f"{placeholder.name}: {preview(text)} is not the name of one file or folder.")
        return text


class Root:
    def __init__(self, folder: str, serves_hidden: bool) -> None:
        self._folder = Path(folder).resolve(strict=True)
        self._serves_hidden = serves_hidden

    @contextmanager
    def open(self, location: Location) -> Iterator[int]:
        """A descriptor for a file or folder. What may not be read raises the same `OSError` as what does not exist."""
        nested = (location.home, location.fence, location.path)
        home, fence, target = (Path(os.path.realpath(self._folder / path)) for path in nested)
        is_inside = home.is_relative_to(self._folder) and fence.is_relative_to(home) and target.is_relative_to(fence)
        if not is_inside or self._is_hidden(location, target):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            for name in target.relative_to(self._folder).parts:
                # Without O_NONBLOCK, opening a named pipe would wait for a writer.
                inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        finally:
            os.close(descriptor)

    def _is_hidden(self, location: Location, target: Path) -> bool:
        # A mounted ConfigMap is links into a folder whose name starts with two dots.
        real = [name for name in target.relative_to(self._folder).parts if not name.startswith("..")]
        return not self._serves_hidden and any(name.startswith(".") for name in (*location.path.parts, *real))
