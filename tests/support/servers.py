"""Real PostgreSQL, PgBouncer, MariaDB and NATS servers on loopback. Each is slow to start, so share it in a module."""

import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.processes import Process, free_port
from tests.support.tools import Unprivileged, tool, tool_folder

USER, PASSWORD = "reach", "p@ss/wörd:1"


class Server(Process):
    """`url` holds no user or password. The server is ready once it has logged `greeting` for this start."""

    def __init__(self, command, folder, port, url, greeting):
        super().__init__(command, folder / f"server-{port}.log", port)
        self.url, self._greeting = url, greeting

    def start(self, *, wait=True):
        self.log_path.unlink(missing_ok=True)
        return super().start(wait=wait)

    def is_ready(self):
        return self._greeting in self.log

    @contextmanager
    def serving(self, stop=signal.SIGKILL):
        try:
            yield self.start()
        finally:
            self.signal(stop)
            self.wait()


@contextmanager
def running_postgresql():
    """USER, with PASSWORD, is its superuser."""
    port = free_port()
    with Unprivileged() as user:
        (user.folder / "password").write_text(PASSWORD)
        account = ["--username", USER, "--pwfile", "password", "--auth", "scram-sha-256"]
        initdb = user.command("initdb", "data", *account, "--encoding", "utf8", "--no-locale", "--no-sync")
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL)
        options = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--timezone=UTC", "--fsync=off"]
        command = user.command("postgres", "-D", "data", "-p", port, *options)
        url = f"postgresql://127.0.0.1:{port}/postgres"
        with Server(command, user.folder, port, url, "ready to accept connections").serving(signal.SIGQUIT) as server:
            yield server


@contextmanager
def running_pgbouncer(postgresql_url):
    """It lends one session to all its clients, a transaction at a time."""
    port, server = free_port(), urlsplit(postgresql_url)
    with Unprivileged() as user:
        (user.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (user.folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        url = f"postgresql://127.0.0.1:{port}/postgres"
        with Server(user.command("pgbouncer", "pgbouncer.ini"), user.folder, port, url, "process up").serving() as pool:
            yield pool


@contextmanager
def running_mariadb():
    """USER, with PASSWORD, may do anything, and the database `test` is empty."""
    port = free_port()
    share = tool_folder("mariadb") / "debian/usr/share/mysql"
    tables = (share / "mysql_system_tables.sql").read_text()
    with Unprivileged() as user:
        (user.folder / "data").mkdir()
        account = f"create user {USER}@'127.0.0.1' identified by '{PASSWORD}';\ngrant all on *.* to {USER}@'127.0.0.1';"
        (user.folder / "init.sql").write_text(f"create database test;\n{account}\n")
        common = [
            "--no-defaults",
            f"--datadir={user.folder}/data",
            f"--lc-messages-dir={share}",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
            "--character-set-server=utf8mb4",
        ]
        bootstrap = f"create database mysql;\nuse mysql;\n{tables}"
        command = user.command("mariadbd", *common, "--bootstrap")
        done = subprocess.run(command, input=bootstrap, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        network = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={user.folder}/s", "--skip-name-resolve"]
        command = user.command("mariadbd", *common, *network, f"--init-file={user.folder}/init.sql")
        url = f"mysql://127.0.0.1:{port}/test"
        with Server(command, user.folder, port, url, "ready for connections").serving() as server:
            yield server


def running_nats(folder, config=""):
    """With JetStream, which keeps its streams in `folder`."""
    port = free_port()
    (folder / "nats.conf").write_text(f'listen: "127.0.0.1:{port}"\njetstream {{store_dir: "{folder}"}}\n{config}')
    command = [tool("nats-server"), "--config", folder / "nats.conf"]
    return Server(command, folder, port, f"nats://127.0.0.1:{port}", "Server is ready").serving()
