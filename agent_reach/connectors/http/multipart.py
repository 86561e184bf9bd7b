"""`multipart/form-data` bodies."""

import itertools
import secrets
from collections.abc import Iterator
from urllib.parse import unquote

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import mistake, suggest
from agent_reach.connectors.http import styles
from agent_reach.connectors.http.fields import check_styles, fields_of, header_value
from agent_reach.connectors.http.spec import HttpRequest, Part
from agent_reach.replies import files
from agent_reach.templates import ABSENT, Scope, compile_value

_PLAIN = Part()
_QUOTED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


def from_base64(name: str, value: Json) -> bytes:
    text = exact_json.as_text(value)
    if found := files.from_data_uri(text):
        return found[0]
    data = files.from_base64(text)
    if data is None or (text and not files.line_width(text)):
        raise invalid_params(f"{name}: expected bytes in base64, got {exact_json.preview(value)}.")
    return data


class Multipart:
    def __init__(self, request: HttpRequest) -> None:
        names = list(request.multipart) if isinstance(request.multipart, dict) else None
        check_styles("form", request.styles.form, names, styles.PAIR_STYLES)
        for name in request.parts:
            if names is not None and name not in names:
                raise mistake(f"{name!r} is not a field of 'multipart'. {suggest(name, names)}", "parts", name)
        self._render = compile_value(request.multipart)
        self._styles = request.styles.form
        self._parts = request.parts
        self._filenames = {name: compile_value(part.filename) for name, part in request.parts.items() if part.filename}

    def render(self, scope: Scope) -> tuple[str, bytes]:
        boundary = secrets.token_hex(16)  # unguessable, so no value can end its own part
        delimiter = f"--{boundary}".encode()
        pieces = [
            b"%b\r\n%b\r\n" % (delimiter, part)
            for name, value in fields_of(self._render(scope)).items()
            if value is not None
            for part in self._parts_of(name, value, scope)
        ]
        return f"multipart/form-data; boundary={boundary}", b"".join([*pieces, delimiter, b"--\r\n"])

    def _parts_of(self, name: str, value: Json, scope: Scope) -> Iterator[bytes]:
        if name in self._styles:
            for key, text in styles.pairs(name, value, self._styles[name]):
                yield _part(unquote(key), None, None, unquote(text).encode())
            return
        part = self._parts.get(name, _PLAIN)
        given = self._filenames[name](scope) if name in self._filenames else ABSENT
        if "json" in (part.content_type or "") and not (part.base64 or part.filename):
            yield _part(name, None, part.content_type, exact_json.encode(value))
            return
        filenames = iter(given) if isinstance(given, list) else itertools.repeat(given)
        for item in styles.listed(value):
            filename = None
            if part.base64 or part.filename:  # servers take a part for a file only if it has a file name
                filename = exact_json.as_text(own) if (own := next(filenames, None)) and own is not ABSENT else name
            if part.base64:
                yield _part(name, filename, part.content_type or "application/octet-stream", from_base64(name, item))
            elif item is not None:
                usual_type = "application/json" if isinstance(item, (dict, list)) else None
                yield _part(name, filename, part.content_type or usual_type, styles.spell(item).encode())


def _part(name: str, filename: str | None, content_type: str | None, data: bytes) -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_QUOTED)}"'
    if filename:
        head += f'; filename="{filename.translate(_QUOTED)}"'
    head = header_value(name, head)
    if content_type:
        head += f"\r\nContent-Type: {content_type}"
    return f"{head}\r\n\r\n".encode() + data
