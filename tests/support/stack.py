"""The real thing on loopback: Redis, control plane replicas and sidecars, each a process."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import grpc

from agent_reach import Client
from agent_reach.catalog.documents import Document
from agent_reach.cli.dev.ports import is_serving
from agent_reach.common import exact_json
from agent_reach.common.wire import CLIENT_OPTIONS, bearer
from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.v1 import (
    audit_pb2,
    audit_pb2_grpc,
    fleet_pb2,
    fleet_pb2_grpc,
    inbox_pb2,
    inbox_pb2_grpc,
    registry_pb2,
    registry_pb2_grpc,
)
from tests.support.processes import PATIENCE, Process, eventually, free_port
from tests.support.redis_groups import Cluster
from tests.support.redis_server import RedisServer

MASTER_KEY = "a master key for tests, and nothing else"
DEFAULT_REDIS = Cluster if os.environ.get("TEST_REDIS") == "cluster" else RedisServer


class Program(Process):
    """A control plane or a sidecar. It is ready when its health service says so."""

    def channel(self):
        return grpc.insecure_channel(self.address, CLIENT_OPTIONS)

    def is_ready(self):
        return is_serving(self.address)


class Stack(ExitStack):
    """Starts Redis and one control plane. `env` is the control plane's, for secrets.

    with Stack(folder) as stack:
        stack.apply(catalog)
        client = stack.client("support")
    """

    def __init__(self, folder, *, env=None, redis=DEFAULT_REDIS, redis_options=(), control_plane_options=()):
        super().__init__()
        self.folder = folder
        # Redis keeps nothing on disk unless a test asks, since a sync for each write would slow the suite down.
        usual = {"REACH_EMBEDDING_MODEL": "none", "REACH_ACCEPT_RISK": "volatile-redis split-audit"}
        self.env = {"REACH_MASTER_KEY": MASTER_KEY, **usual, **(env or {})}
        self.sidecars = []
        self._redis_type = redis
        self._redis_options, self._control_plane_options = redis_options, control_plane_options

    def __enter__(self):
        try:
            self.redis = self._own(self._redis_type(self.folder, *self._redis_options)).start()
            self.control_plane = self.start_control_plane(*self._control_plane_options)
        except BaseException:
            self.close()
            raise
        return self

    def token(self, role=Role.ADMIN, name="admin", lifetime=3600):
        return MasterKey(self.env["REACH_MASTER_KEY"]).issue(role, name, lifetime)

    def start_control_plane(self, *options):
        options = ["--redis", self.redis.url, "--state-dir", self.folder / "control-plane", *options]
        return self._program("control_plane", free_port(), options, self.env).start()

    def start_sidecar(self, agent, *options, control_plane=None, token=None, env=None, wait=True):
        port = free_port()
        token_file = self.folder / f"token-{port}"
        token_file.write_text(token or self.token(Role.AGENT, agent))
        address = control_plane if isinstance(control_plane, str) else (control_plane or self.control_plane).address
        state = self.folder / f"sidecar-{port}"
        options = ["--control-plane", address, "--token-file", token_file, "--state-dir", state, *options]
        sidecar = self._program("sidecar", port, options, env)
        sidecar.token_file = token_file
        self.sidecars.append(sidecar)
        return sidecar.start(wait=wait)

    def client(self, agent_or_sidecar):
        """A blocking client of a sidecar, or of a new one for the agent of that name."""
        is_name = isinstance(agent_or_sidecar, str)
        sidecar = self.start_sidecar(agent_or_sidecar) if is_name else agent_or_sidecar
        return self.enter_context(Client(sidecar.address))

    def rpc(self, stub, method, request, token=None):
        """Calls the control plane, as an admin by default. A stream comes back as a list."""
        with self.control_plane.channel() as channel:
            reply = getattr(stub(channel), method)(request, metadata=bearer(token or self.token()), timeout=PATIENCE)
            return list(reply) if isinstance(reply, grpc.Call) else reply

    def apply(self, catalog, part="default"):
        """Applies a catalog, given as YAML text or a dict, and waits until every connected sidecar serves it."""
        document = Document("catalog.yaml", catalog.encode()).value if isinstance(catalog, str) else catalog
        request = registry_pb2.ApplyRequest(part=part, document_json=exact_json.dumps(document))
        change = self.rpc(registry_pb2_grpc.RegistryStub, "Apply", request)
        assert not change.problems, change.problems
        eventually(lambda: all(s.version >= change.version for s in self.status().sidecars), "acknowledgements")
        return change

    def status(self):
        return self.rpc(fleet_pb2_grpc.FleetStub, "GetStatus", fleet_pb2.GetStatusRequest())

    def notices(self, kind=""):
        return self.rpc(inbox_pb2_grpc.InboxStub, "List", inbox_pb2.ListNoticesRequest(kind=kind)).notices

    def audit(self, at_least=1, **query):
        """The matching audit records, once there are `at_least` of them."""

        def search():
            pages = self.rpc(audit_pb2_grpc.AuditStub, "Search", audit_pb2.AuditQuery(**query))
            records = [exact_json.loads(record) for page in pages for record in page.records_json]
            return [records] if len(records) >= at_least else None

        return eventually(search, f"{at_least} audit records")[0]

    def reach(self, *arguments, check=True, env=None):
        """Runs the real command, as an admin."""
        admin = {"REACH_TOKEN": self.token(), "REACH_CONTROL_PLANE": self.control_plane.address}
        return reach(*arguments, check=check, env=self.env | admin | (env or {}))

    def records(self, *arguments):
        """What a command prints with --json."""
        return [json.loads(line) for line in self.reach(*arguments, "--json").stdout.splitlines()]

    def _program(self, module, port, options, env):
        command = [sys.executable, "-m", module, "--listen", f"127.0.0.1:{port}", *options]
        return self._own(Program(command, self.folder / f"{module}-{port}.log", port, env))

    def _own(self, process):
        self.callback(process.kill)
        return process


def reach(*arguments, check=True, env=None):
    command = [sys.executable, "-m", "agent_reach.cli", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=PATIENCE)
    assert not check or done.returncode == 0, done.stderr
    return done
