"""An HTTP server on loopback that answers as it is told to, and remembers what it was sent."""

import threading
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agent_reach.catalog.parameters import ExampleReply
from agent_reach.common.exact_json import as_text


class Silence(Enum):
    DROP = auto()  # closes the connection
    HANG = auto()  # says nothing until it is told to answer otherwise


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # the path and query, as sent
    headers: tuple[tuple[str, str], ...]
    body: bytes


class StandIn(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reply: ExampleReply | Silence = ExampleReply()
        self.requests: list[Request] = []
        self.released = threading.Event()

    def answer(self, reply: ExampleReply | Silence) -> None:
        """Sets the reply to later requests, and forgets the earlier requests."""
        self.released.set()
        self.reply, self.requests, self.released = reply, [], threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve  # whatever the method

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        reply, released = self.server.reply, self.server.released
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(Request(self.command, self.path, tuple(self.headers.items()), body))
        if reply is Silence.HANG:
            released.wait()
        if isinstance(reply, Silence):
            return
        content = b"" if reply.body is None else as_text(reply.body).encode()
        headers = {"content-type": _content_type(reply)} | {key.lower(): text for key, text in reply.headers.items()}
        self.send_response(reply.status)
        for name, value in (headers | {"content-length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


def _content_type(reply: ExampleReply) -> str:
    if not isinstance(reply.body, str):
        return "application/json"
    return f"text/{'xml' if reply.body.lstrip().startswith('<') else 'plain'}; charset=utf-8"
