"""Agent-Reach. The subject is the sidecar and the control plane together, on the one core that a peer has."""

import asyncio
import secrets
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from agent_reach import AsyncClient
from agent_reach.cli.dev.ports import is_serving
from agent_reach.common import exact_json
from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from agent_reach.validation.files import CatalogFiles
from benchmarks.calls.rig import Subject, check_ticket, until, until_listening
from scripts.toolsets import tool
from tests.support.processes import free_port

AGENT = "bench"
CAPABILITIES = 100
# Audit has kept up if every record is stored this soon after the last reply.
AUDIT_SECONDS = 1


@dataclass
class Deployment:
    client: AsyncClient
    address: str  # the sidecar's
    admin: dict[str, str]  # the environment of an operator's commands
    pids: list[int]
    ready_seconds: float
    audit: sqlite3.Connection
    calls: int = 0

    def subject(self, name, call):
        return Subject(name, call, self.pids, self.ready_seconds, self._until_audited)

    async def _until_audited(self, calls):
        self.calls += calls
        try:
            await until(lambda: self._stored() >= self.calls, AUDIT_SECONDS)
        except TimeoutError:
            raise RuntimeError(f"audit fell behind: {self._stored()} records for {self.calls} calls") from None

    def _stored(self):
        return self.audit.execute("SELECT coalesce(max(id), 0) FROM calls").fetchone()[0]


def usual_catalog(rig):
    """catalog.yaml, filled up with queries that each have a schema of their own."""
    catalog = CatalogFiles(rig.render("catalog.yaml")).document
    capabilities = catalog["capabilities"]
    for number in range(len(capabilities), CAPABILITIES):
        properties = {"id": {"type": "integer"}, f"filter_{number}": {"type": "string", "maxLength": 100}}
        capabilities[f"reports.r{number}"] = capabilities["tickets.get"] | {
            "description": f"Read report {number} on a support ticket.",
            "input": {"type": "object", "properties": properties, "required": ["id"]},
        }
    path = rig.folder / "catalog.json"
    path.write_text(exact_json.dumps(catalog))
    return path


async def deploy(rig, *, catalog=None, env=None, sidecar_options=()):
    """Starts Redis, a control plane, and a sidecar for the catalog's agent `bench`. `env` is the control plane's."""
    folder = Path(tempfile.mkdtemp(dir=rig.folder))
    secret, redis_port = secrets.token_hex(32), free_port()
    persistence = ["--dir", folder, "--save", "", "--appendonly", "yes"]
    rig.start(tool("redis-server"), "--bind", "127.0.0.1", "--port", redis_port, *persistence)
    await until_listening(redis_port)

    async def start(module, *options, env=None):
        port = free_port()
        address = f"127.0.0.1:{port}"

        async def ready():
            await until_listening(port)
            await until(partial(is_serving, address))

        command = [sys.executable, "-m", module, "--listen", address, "--state-dir", folder / module, *options]
        return address, *await rig.start_subject(*command, env=env, ready=ready)

    options = ["--redis", f"redis://127.0.0.1:{redis_port}", "--catalog", catalog or usual_catalog(rig)]
    options += ["--accept-risk", "volatile-redis"]  # a sync for each write would measure the disk
    env = {"REACH_MASTER_KEY": secret, "TICKETS_TOKEN": secrets.token_hex(16), **(env or {})}
    control_plane, control_plane_pid, _ = await start("control_plane", *options, env=env)

    token_file = folder / "token"
    token_file.write_text(MasterKey(secret).issue(Role.AGENT, AGENT, 86400))
    options = ["--control-plane", control_plane, "--token-file", token_file, *sidecar_options]
    sidecar, sidecar_pid, ready_seconds = await start("sidecar", *options)

    audit = rig.enter_context(closing(sqlite3.connect(folder / "control_plane/audit.db")))
    client = await rig.enter_async_context(AsyncClient(sidecar))
    admin = {"REACH_CONTROL_PLANE": control_plane, "REACH_TOKEN": MasterKey(secret).issue(Role.ADMIN, "admin", 86400)}
    return Deployment(client, sidecar, admin, [sidecar_pid, control_plane_pid], ready_seconds, audit)


def _data(outcome):
    if outcome.status != pb.STATUS_OK or outcome.truncated:
        raise RuntimeError(f"the call failed: {outcome}")
    return msgspec.json.decode(outcome.data_json)


async def stream(rig, *, name="reach (Reach stream)", capability="tickets.get", check=check_ticket, **options):
    """Through the SDK, whose callers share one stream. `options` are those of `deploy`."""
    return _through_sdk(await deploy(rig, **options), name, capability, check)


async def stream_after_resolve(rig):
    """With Resolve's index and vectors in the sidecar's memory."""
    deployment = await deploy(rig)
    async with asyncio.timeout(120):
        while (await deployment.client.resolve("read a support ticket by its number")).note:
            await asyncio.sleep(0.5)  # the note says that the answer is from words alone so far
    return _through_sdk(deployment, "reach (Reach stream)", "tickets.get", check_ticket)


def _through_sdk(deployment, name, capability, check):
    async def call(number):
        outcome = await deployment.client.call(capability, {"id": number})
        check(_data(outcome.message))

    return deployment.subject(name, call)


async def actions(rig):
    return await stream(rig, name="reach (actions)", capability="tickets.close")


async def once(rig):
    deployment = await deploy(rig)
    stub = SidecarStub(deployment.client.connection.channel)

    async def call(number):
        check_ticket(_data(await stub.ReachOnce(pb.Call(capability="tickets.get", params_json=f'{{"id":{number}}}'))))

    return deployment.subject("reach (ReachOnce)", call)
