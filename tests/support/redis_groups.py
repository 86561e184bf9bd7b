"""Redis as more than one server. Each group stands where a `RedisServer` does in a `Stack`."""

import subprocess

import redis

from tests.support.processes import Process, eventually, free_port
from tests.support.redis_server import RedisServer
from tests.support.tools import tool


class Group:
    def __init__(self, folder, servers):
        self.folder, self.servers = folder, servers

    def start(self):
        for server in self.servers:
            server.start()
        return self

    def signal(self, number):
        for server in self.servers:
            server.signal(number)

    def kill(self):
        for server in self.servers:
            server.kill()


def _servers(folder, options_of_each):
    for number, options in enumerate(options_of_each):
        (folder / f"redis-{number}").mkdir(exist_ok=True)
        yield RedisServer(folder / f"redis-{number}", "--repl-diskless-sync-delay", 0, *options)


class Cluster(Group):
    """Three primaries, each with `replicas` replicas."""

    def __init__(self, folder, *options, replicas=0):
        self._replicas = replicas
        each = [[*options, "--cluster-enabled", "yes", "--cluster-port", free_port()] for _ in range(3 + 3 * replicas)]
        super().__init__(folder, list(_servers(folder, each)))
        self.url = f"redis+cluster://{self.servers[0].address}"
        self._joined = False

    def start(self):
        super().start()
        if not self._joined:
            addresses = [server.address for server in self.servers]
            create = [tool("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"]
            create += ["--cluster-replicas", str(self._replicas)]
            self._joined = subprocess.run(create, check=True, capture_output=True)
        for server in self.servers:
            with server.client() as client:
                eventually(lambda: client.execute_command("CLUSTER INFO")["cluster_state"] == "ok", "the cluster")
        return self


class Replicated(Group):
    """A primary and its replicas. `url` is the first primary's."""

    def __init__(self, folder, *options, replicas=1):
        super().__init__(folder, list(_servers(folder, [options] * (1 + replicas))))
        self.url, self._replicas = self.servers[0].url, replicas
        for replica in self.servers[1:]:
            replica.command += ["--replicaof", "127.0.0.1", str(self.servers[0].port)]

    def start(self):
        super().start()
        with self.servers[0].client() as first:
            eventually(lambda: first.set("synced", 1) and first.wait(self._replicas, 100) == self._replicas, "replicas")
        return self


class Sentinels(Replicated):
    """A primary and its replicas, watched by one Sentinel."""

    def __init__(self, folder, *options, replicas=2):
        super().__init__(folder, *options, replicas=replicas)
        first, port = self.servers[0], free_port()
        (folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {port}\ndir {folder}\nsentinel monitor reach 127.0.0.1 {first.port} 1\n"
            "sentinel down-after-milliseconds reach 2000\nsentinel failover-timeout reach 5000\n"
        )
        command = [tool("redis-server"), folder / "sentinel.conf", "--sentinel"]
        self.sentinel = Process(command, folder / "sentinel.log", port)
        self.url = f"redis+sentinel://{self.sentinel.address}/reach"

    def start(self):
        super().start()
        self.sentinel.start()
        with redis.Redis(port=self.sentinel.port) as sentinel:
            eventually(
                lambda: len(sentinel.sentinel_slaves("reach")) == self._replicas, "Sentinel to find the replicas"
            )
        return self

    @property
    def primary(self):
        with redis.Redis(port=self.sentinel.port) as sentinel:
            port = sentinel.sentinel_master("reach")["port"]
        return next(server for server in self.servers if server.port == port)

    def kill(self):
        self.sentinel.kill()
        super().kill()
