"""Child processes for tests, each ended by its id, and waiting for what they do."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

PATIENCE = 60  # seconds; generous, because a loaded machine must not fail a test


def eventually(probe, what="the condition", timeout=PATIENCE):
    """Calls `probe` until it returns something true, and returns that."""
    give_up = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < give_up, f"Gave up waiting for {what}"
        time.sleep(0.02)
    return value


@contextmanager
def frozen(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def free_port():
    """Below the range from which the kernel gives ports to clients, so that it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Process:
    """A server on a loopback port. It can be killed and started again, and its output goes to `log_path`."""

    def __init__(self, command, log_path, port, env=None):
        self.command = [str(part) for part in command]
        self.log_path = log_path
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.env = env or {}
        self._popen = None

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def start(self, *, wait=True):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
        with self.log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=inherited | self.env
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def ready():
            assert self.running, f"{self.command} exited:\n{self.log}"
            return self.is_ready()

        eventually(ready, f"{self.log_path} to show a ready server")
        return self

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self):
        return self._popen.wait(PATIENCE)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self._popen:
            self.signal(signal.SIGKILL)
            self.wait()
