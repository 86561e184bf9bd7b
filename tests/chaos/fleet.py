"""Redis, two replicas and some sidecars, with a relay on each link between them; and one run on such a fleet."""

import asyncio
import signal
import sqlite3
import time
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import grpc
import msgspec

from agent_reach import AsyncClient
from agent_reach.v1 import actions_pb2, actions_pb2_grpc
from tests.chaos import world
from tests.chaos.evidence import Arrival, Evidence, Sample
from tests.chaos.faults import Faults
from tests.chaos.load import Load
from tests.chaos.promises import unaudited, unrecorded
from tests.chaos.relay import Relay
from tests.support.careless import CarelessUpstream, trace_in
from tests.support.processes import eventually
from tests.support.redis_server import RedisServer
from tests.support.stack import Stack
from tests.support.upstream import Upstream


class Fleet(Stack):
    """`processes` and `relays` are by name. A process's relay leads to the layer below it."""

    def __init__(self, folder, removed):
        super().__init__(folder, env={"API_TOKEN": world.CREDENTIAL})
        self.processes, self.relays, self._removed = {}, {}, removed

    async def start(self, cleanup, catalog, sidecars):
        cleanup.callback(self.close)
        durable = RedisServer(self.folder, "--appendonly", "yes", "--appendfsync", "always")
        self.redis = self.processes["redis"] = self._own(durable).start()
        replicas = []
        for name in ("replica-0", "replica-1"):
            relay = self.relays[name] = await cleanup.enter_async_context(Relay([self.redis.port]))
            replica = await asyncio.to_thread(self.start_control_plane, "--redis", f"redis://{relay.address}")
            self.processes[name] = replica
            replicas.append(replica)
        self.control_plane = replicas[0]
        await asyncio.to_thread(self.apply, catalog)
        for number in range(sidecars):
            name, ports = f"sidecar-{number}", [replica.port for replica in replicas]
            relay = self.relays[name] = await cleanup.enter_async_context(Relay(ports[:: (-1) ** number]))
            self.processes[name] = self.start_sidecar("worker", control_plane=relay.address, wait=False)
        for sidecar in self.sidecars:
            await asyncio.to_thread(sidecar.wait_until_ready)

    def token(self, *who):
        return super().token(*who, lifetime=30 * 86400)

    def set_clock(self, name, seconds):
        Path(self.processes[name].env["CHAOS_CLOCK"]).write_text(str(seconds))
        self.processes[name].signal(signal.SIGUSR1)

    def operate(self, *command):
        eventually(lambda: self.reach(*command, check=False).returncode == 0, f"{command} to succeed")

    def sample(self):
        for name, process in self.processes.items():
            with suppress(OSError, KeyError):  # it has been killed
                home = Path(f"/proc/{process.pid}")
                status = dict(line.split(":", 1) for line in (home / "status").read_text().splitlines())
                megabytes = int(status["VmRSS"].split()[0]) * 1024 / 1e6
                yield Sample(time.time(), name, process.pid, megabytes, len(list((home / "fd").iterdir())))

    def _program(self, module, port, options, env):
        tampering = {"CHAOS_CLOCK": str(self.folder / f"clock-{port}"), "CHAOS_REMOVE": self._removed}
        program = super()._program(module, port, options, (env or {}) | tampering)
        program.command.insert(program.command.index(module), "tests.chaos.tampered")
        return program


async def run(folder, script, *, seed, sidecars, removed=""):
    """Keeps up the load while `script(faults)` runs. The evidence is also written to `folder`."""
    evidence = Evidence()
    async with AsyncExitStack() as cleanup:
        upstream, elsewhere = cleanup.enter_context(Upstream()), cleanup.enter_context(Upstream())
        world.serve(upstream, elsewhere, seed)
        evidence.effects = CarelessUpstream(upstream, seed).effects
        with closing(sqlite3.connect(folder / "upstream.db")) as database:
            database.execute("create table notes (text)")
        fleet = Fleet(folder, removed)
        await fleet.start(cleanup, world.catalog(upstream.url, folder / "upstream.db"), sidecars)
        clients = {
            name: await cleanup.enter_async_context(AsyncClient(process.address))
            for name, process in fleet.processes.items()
            if process in fleet.sidecars
        }
        load, faults = Load(clients, seed), Faults(fleet, seed)
        evidence.calls, evidence.faults = load.calls, faults.done
        try:
            async with asyncio.TaskGroup() as tasks:
                inflicting = tasks.create_task(script(faults))
                tasks.create_task(load.run(inflicting.done))
                while not inflicting.done():
                    evidence.samples += fleet.sample()
                    await asyncio.sleep(1)
            await asyncio.to_thread(_read_audit, fleet, evidence, patience=0 if removed else 60)
            evidence.files_with_secrets = _files_with_secrets(folder)
        finally:
            evidence.arrivals, evidence.elsewhere = _log_of(upstream), _log_of(elsewhere)
            (folder / "evidence.json").write_bytes(msgspec.json.encode(evidence))
    return evidence


def _read_audit(fleet, evidence, patience):
    """All but the floods' records, which are too large to hold."""
    names = {*world.catalog("", "")["capabilities"], *(call.capability for call in evidence.calls)}

    def is_complete():
        with suppress(grpc.RpcError):
            evidence.audit = [record for name in names for record in fleet.audit(0, capability=name)]
        return not (unrecorded(evidence) or unaudited(evidence))

    with suppress(AssertionError):  # the checker names what is missing
        eventually(is_complete, timeout=patience)
    assert not fleet.rpc(actions_pb2_grpc.ActionsStub, "List", actions_pb2.ListActionsRequest()).writes_lost


def _files_with_secrets(folder):
    """Among logs, spools, the audit database and what Redis has written."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            content = path.read_bytes()
            if any(secret.encode() in content for secret in (*world.SPELLINGS, world.PASSWORD)):
                found.append(str(path))
    return found


def _log_of(upstream):
    return [
        Arrival(seen.time, trace_in(seen.headers), seen.path, seen.headers, seen.body.decode(errors="replace"))
        for seen in list(upstream.seen)
    ]
