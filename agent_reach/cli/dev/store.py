"""The stack's Redis: a real server if there is one on PATH, and otherwise one in memory.

Run as a program, this module is the one in memory: fakeredis on a Unix socket, which runs the usual Lua scripts.
"""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

import redis

from agent_reach.cli.dev.children import Children


def find_server() -> str | None:
    """One that is recent enough for the control plane."""
    for server in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        version = re.search(r" v=(\d+)", subprocess.run([server, "--version"], capture_output=True, text=True).stdout)
        if version and int(version[1]) >= 7:
            return server
    return None


def start_store(children: Children, server: str | None, *, folder: Path, socket: Path, log: Path | None = None) -> str:
    """Returns the URL. The store has no password, so it listens only on `socket`, which belongs in a private folder."""
    if server:
        folder.mkdir(exist_ok=True)
        listen = ["--port", "0", "--unixsocket", socket]
        # An action's claim must be on disk before the action is sent.
        persist = ["--dir", folder, "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        children.start("Redis server", [server, *listen, *persist], log=log)
    else:
        children.start("in-memory store", [sys.executable, "-P", "-m", __name__, socket], log=log)
    url = f"unix://{socket}"
    children.wait_until(lambda: _answers(url), "Redis")
    return url


def _answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url) as client:
            return bool(client.ping())
    except redis.ConnectionError:
        return False


class _Connection(socket.socket):
    def sendall(self, data: Any, flags: int = 0, /) -> None:
        # fakeredis makes the socket non-blocking, and would drop the connection on a reply larger than its buffer.
        # A second handle, with a timeout, waits for room.
        with socket.fromfd(self.fileno(), self.family, self.type) as blocking:
            blocking.settimeout(60)
            blocking.sendall(data, flags)


def _serve_from_memory(path: str) -> None:
    from fakeredis import TcpFakeServer  # only the store's own process should wait for it to load

    class Server(TcpFakeServer):
        address_family = socket.AF_UNIX
        request_queue_size = 128

        def get_request(self) -> tuple[socket.socket, Any]:
            connection, _ = self.socket.accept()
            # fakeredis tells clients apart by address, and those of a Unix socket have none.
            return _Connection(fileno=connection.detach()), ("local", next(self.client_ids))

    Server(cast(Any, path)).serve_forever()


if __name__ == "__main__":
    _serve_from_memory(sys.argv[1])
