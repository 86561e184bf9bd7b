"""Server-sent events: a subscription's request, and text/event-stream as the HTML standard defines it."""

import codecs
from typing import NamedTuple

from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.http.spec import HttpRequest


class ServerSentEvents(Spec):
    path: str = ""
    """The stream's path, which follows `base_url`."""
    query: JsonObject = {}
    """Query parameters, as a map of names to values."""
    headers: JsonObject = {}
    """Headers, as a map of names to values."""

    def __post_init__(self) -> None:
        check_headers(self.headers)

    @property
    def http(self) -> HttpRequest:
        return HttpRequest(path=self.path, query=self.query, headers=self.headers)


class ServerEvent(NamedTuple):
    type: str
    id: str  # its own, which is empty if it has none
    data: bytes


class EventStream:
    """An event that a broken connection cuts short is never given out, and neither is its id."""

    def __init__(self, last_id: str, max_bytes: int) -> None:
        self.last_id = last_id
        self.retry = 0.0  # the seconds that the server asks a client to wait before it reconnects
        self._max_bytes = max_bytes
        self._line = bytearray()
        self._after_return = False
        self._data = bytearray()
        self._fields: dict[bytes, str] = {}

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """An event of more than `max_bytes` is kept only far enough to show that it is too large."""
        pieces = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(keepends=True)
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in pieces:
            self._line += piece.rstrip(b"\r\n")
            del self._line[self._max_bytes + 16 :]
            if piece.endswith((b"\r", b"\n")):
                line, self._line = bytes(self._line).removeprefix(codecs.BOM_UTF8), bytearray()
                if line:
                    self._read_field(line)
                elif event := self._dispatch():
                    events.append(event)
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
            del self._data[self._max_bytes + 2 :]
        elif name == b"retry" and value.isdigit():
            self.retry = int(value[:9]) / 1000
        elif name in (b"event", b"id") and b"\0" not in value:
            self._fields[name] = value.decode(errors="replace")

    def _dispatch(self) -> ServerEvent | None:
        data, fields, self._data, self._fields = self._data, self._fields, bytearray(), {}
        self.last_id = fields.get(b"id", self.last_id)
        return ServerEvent(fields.get(b"event") or "message", fields.get(b"id", ""), bytes(data[:-1])) if data else None
