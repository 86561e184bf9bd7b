"""The stack's Redis: a real server if there is one on PATH, and otherwise one in memory."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import redis

from agent_reach.cli.dev.children import Children


def find_server() -> str | None:
    """One that is recent enough for the control plane."""
    for server in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        version = re.search(r" v=(\d+)", subprocess.run([server, "--version"], capture_output=True, text=True).stdout)
        if version and int(version[1]) >= 7:
            return server
    return None


def start_store(children: Children, server: str | None, *, folder: Path, socket: Path) -> str:
    """Returns the URL. The store has no password, so it listens only on `socket`, which belongs in a private folder."""
    if server:
        folder.mkdir(exist_ok=True)
        listen = ["--port", "0", "--unixsocket", socket]
        # An action's claim must be on disk before the action is sent.
        persist = ["--dir", folder, "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        children.start("Redis server", [server, *listen, *persist, "--logfile", folder / "redis.log"])
    else:
        children.start("in-memory store", [sys.executable, "-P", "-m", "agent_reach.cli.dev.memory_store", socket])
    url = f"unix://{socket}"
    children.wait_until(lambda: _answers(url), "Redis")
    return url


def _answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url) as client:
            return bool(client.ping())
    except redis.ConnectionError:
        return False
