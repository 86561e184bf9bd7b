"""Many sidecars on one replica: how soon a policy change reaches them, and how soon they are back after a restart.

Each is a sidecar's real link, with a TLS connection and a service-account token of its own, which a real API server
reviews. They share this process, and none compiles its snapshot or makes calls.
"""

import argparse
import asyncio
import json
import logging
import os
import resource
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import grpc
import uvloop

from agent_reach.common.background import Background
from agent_reach.common.wire import bearer
from agent_reach.core.resilience.cache import Marks
from agent_reach.v1 import registry_pb2, registry_pb2_grpc
from sidecar.app.settings import Settings
from sidecar.features.cache.watch import WriteWatch
from sidecar.link.link import Link
from tests.support.kubernetes import Kubernetes
from tests.support.processes import Process
from tests.support.stack import Stack

NAMESPACE = AUDIENCE = "agents"
AGENTS, GROUPS, GROUP_SIZE = 100, 20, 50
IDLE_SECONDS = 5
PATIENCE = 90


def catalog(rate):
    """Every agent may use one group of capabilities, at `rate` a minute."""
    capabilities = {
        f"group{group}.read{number}": {
            "kind": "query",
            "connector": "api",
            "description": f"Read one record of the kind {number}, with its status, owner and history.",
            "input": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
            "request": {"path": f"/kind{number}/{{id}}"},
        }
        for group in range(GROUPS)
        for number in range(GROUP_SIZE)
    }
    agents = {
        f"agent{number}": {
            "service_accounts": [f"{NAMESPACE}/agent{number}"],
            "allow": [{"capability": f"group{number % GROUPS}.*", "rate_limit": f"{rate}/min"}],
        }
        for number in range(AGENTS)
    }
    connectors = {"api": {"http": {"base_url": "https://api.example.com"}}}
    return json.dumps({"connectors": connectors, "capabilities": capabilities, "agents": agents})


class Simulated:
    def __init__(self, settings, background, caches):
        self.version, self.updated_at, self.connected_at = 0, 0.0, 0.0
        self.link = Link(settings, background)
        self.link.on("snapshot", self._take)
        self.link.listeners.append(self._note_connection)
        self.link.start()
        if caches:
            WriteWatch(self.link, Marks(), background).start()

    def _take(self, snapshot):
        self.version, self.updated_at = json.loads(snapshot)["version"], time.monotonic()
        self.link.acknowledge(self.version, {})

    def _note_connection(self):
        self.connected_at = time.monotonic() if self.link.connected else 0.0


async def until_all(sidecars, condition):
    async with asyncio.timeout(PATIENCE):
        while not all(map(condition, sidecars)):
            await asyncio.sleep(0.05)


def usage(process):
    """Its CPU seconds and resident MB."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu, int(fields[21]) * resource.getpagesize() / 1e6


async def measure(stack, tls, tokens, caching):
    replica, background = stack.control_plane, Background()
    trust = grpc.ssl_channel_credentials((tls / "ca.crt").read_bytes())

    async def apply(rate):
        request = registry_pb2.ApplyRequest(document_json=catalog(rate))
        began = time.monotonic()
        async with grpc.aio.secure_channel(replica.address, trust) as channel:
            change = await registry_pb2_grpc.RegistryStub(channel).Apply(request, metadata=bearer(stack.token()))
        assert not change.problems, change.problems
        return change.version, began

    await apply(1)
    empty = usage(replica)[1]
    sidecars = [
        Simulated(Settings(token, control_plane=replica.address, control_plane_ca=tls / "ca.crt"), background, caches)
        for token, caches in zip(tokens, (n < caching * len(tokens) for n in range(len(tokens))), strict=True)
    ]
    await until_all(sidecars, lambda each: each.connected_at)
    await asyncio.sleep(2)
    cpu = usage(replica)[0]
    await asyncio.sleep(IDLE_SECONDS)
    idle, full = (usage(replica)[0] - cpu) / IDLE_SECONDS, usage(replica)[1]
    print(f"{len(sidecars):,} idle sidecars: {idle:.0%} of a core; {empty:.0f} MB without them, {full:.0f} MB with")

    for rate in range(2, 7):
        cpu = usage(replica)[0]
        version, began = await apply(rate)
        await until_all(sidecars, lambda each, version=version: each.version == version)
        delays = [each.updated_at - began for each in sidecars]
        p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
        print(f"Policy change: first in {min(delays):.2f} s, 99% in {p99:.2f} s; {usage(replica)[0] - cpu:.2f} s CPU")
        await asyncio.sleep(0.5)

    stopped = time.monotonic()
    await asyncio.to_thread(replica.stop)
    await asyncio.to_thread(replica.start)
    listening, cpu = time.monotonic(), usage(replica)[0]
    await until_all(sidecars, lambda each: each.connected_at > stopped)
    settled = max(each.connected_at for each in sidecars)
    print(
        f"Restart: listening {listening - stopped:.1f} s after SIGTERM, all back after {settled - stopped:.1f} s; "
        f"{usage(replica)[0] - cpu:.1f} s CPU for the storm"
    )
    await background.close()
    await asyncio.gather(*(each.link.close() for each in sidecars))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sidecars", type=int, default=1000)
    parser.add_argument("--caching", type=float, default=0.25, help="the share that also follow the cache's writes")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as scratch, Kubernetes(folder := Path(scratch)) as cluster:
        cluster.add_namespace(NAMESPACE)
        for number in range(AGENTS):
            cluster.create(NAMESPACE, "serviceaccounts", f"agent{number}")
        tokens = [folder / f"token{number}" for number in range(options.sidecars)]
        for number, file in enumerate(tokens):
            file.write_text(cluster.token(NAMESPACE, f"agent{number % AGENTS}", AUDIENCE))
        tls = cluster.tls  # also good for the control plane, which is on loopback too
        (tls / "token").write_text(cluster.admin_token)
        settings = {"tls-cert": tls / "tls.crt", "tls-key": tls / "tls.key", "kubernetes-credentials": tls}
        settings |= {"kubernetes-audience": AUDIENCE, "kubernetes-api": cluster.url}
        with Stack(folder) as stack:
            replica = stack.control_plane
            replica.stop()
            replica.command += [f"--{name}={value}" for name, value in settings.items()]
            replica.is_ready = partial(Process.is_ready, replica)  # its health is behind TLS now
            replica.start()
            uvloop.run(measure(stack, tls, tokens, options.caching))


if __name__ == "__main__":
    main()
