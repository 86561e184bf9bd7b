"""The whole product on one machine, for `reach dev` and for tests."""

import os
import secrets
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import grpc

from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.logs import Logs
from agent_reach.cli.dev.ports import AgentPorts, Owner, free_address, is_serving
from agent_reach.cli.dev.session import open_exclusively, private_folder
from agent_reach.cli.dev.store import find_server, start_store
from agent_reach.common.problems import mistake, problems_in, suggest
from agent_reach.common.wire import CLIENT_OPTIONS, bearer
from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.v1 import fleet_pb2, registry_pb2
from agent_reach.v1.console_pb2 import CreateLinkRequest
from agent_reach.v1.console_pb2_grpc import ConsoleStub
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from agent_reach.v1.registry_pb2_grpc import RegistryStub
from agent_reach.validation.files import CatalogFiles

_TOKEN_LIFETIME = 365 * 86400
# Children inherit other REACH_* variables, which is how their further options are set.
_NOT_INHERITED = ("REACH_MASTER_KEY", "REACH_TOKEN", "REACH_CATALOG", "REACH_VARS")


class DevStack:
    """Redis and a control plane, and once a catalog is applied, a sidecar for each of its agents.

        with DevStack(folder, env={"TICKETS_TOKEN": "..."}) as stack:
            stack.apply(CatalogFiles(Path("catalog.yaml")))
            client = Client(stack.sidecars["support"])

    `agents` limits the sidecars to those named. Each server takes the first free port from the one given, or with 0
    any. An agent keeps its ports for as long as `state_dir` lasts, and its sidecar runs until the stack ends, even if
    the agent leaves the catalog. The processes log to files in `state_dir`, and their problems go to standard error.
    """

    def __init__(
        self,
        state_dir: Path,
        *,
        agents: Sequence[str] = (),
        port: int = 0,
        control_plane_port: int = 0,
        mcp_port: int | None = None,
        webhook_port: int = 0,
        console_port: int | None = None,
        portal_port: int = 0,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.state_dir = state_dir.resolve()
        self.logs = Logs(state_dir / "logs")
        self._ports_file = state_dir / "ports.json"
        self.redis_server = find_server()  # None if state is in memory
        self.sidecars: dict[str, str] = {}  # addresses by agent, in the order in which agents first got a port
        self.mcp_endpoints: dict[str, str] = {}  # addresses by agent, if `mcp_port` is given
        self._mcp_port = mcp_port
        self._agents, self._port, self._control_plane_port = agents, port, control_plane_port
        self._webhook_port, self._console_port, self._portal_port = webhook_port, console_port, portal_port
        self._env = {**os.environ, **(env or {})}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            private_folder(self.state_dir)
            secret = self._master_secret(cleanup)
            self.ports = AgentPorts(self._ports_file)
            self._key = MasterKey(secret)
            self.token = self._key.issue(Role.ADMIN, "dev", _TOKEN_LIFETIME)
            # Not under state_dir, because the path of a Unix socket holds only about 100 bytes.
            self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-dev-")))
            self._children = cleanup.enter_context(Children())
            cleanup.enter_context(self.logs)  # left before the children stop, so their last complaints are not shown
            redis = start_store(
                self._children,
                self.redis_server,
                folder=self.state_dir / "redis",
                socket=self._scratch / "redis",
                log=self.logs.create("redis"),
            )
            if self.redis_server is None:  # an in-memory store starts empty, which is no loss to stop actions for
                (self.state_dir / "control-plane" / "redis-position").unlink(missing_ok=True)
            self.control_plane = free_address(self._control_plane_port, taken=self.ports.owners)
            chosen = self._env.get("REACH_WEBHOOK_LISTEN")
            self.webhooks = chosen or free_address(self._webhook_port, taken=[*self.ports.owners, self.control_plane])
            taken = [*self.ports.owners, self.control_plane, self.webhooks]
            portal = self._env.get("REACH_PORTAL_LISTEN") or free_address(self._portal_port, taken)
            self.portal = self._env.get("REACH_PORTAL_URL") or f"http://{portal}"
            options = [
                "--listen",
                self.control_plane,
                "--webhook-listen",
                self.webhooks,
                "--portal-listen",
                portal,
                "--redis",
                redis,
                "--state-dir",
                self.state_dir / "control-plane",
            ]
            if self.redis_server is None:
                options += ["--accept-risk", "volatile-redis"]
            if self._console_port is not None and not self._env.get("REACH_CONSOLE_LISTEN"):
                options += ["--console-listen", free_address(self._console_port, [*taken, portal])]
            self._start("control plane", "control-plane", "control_plane", options, REACH_MASTER_KEY=secret)
            self._children.wait_until(lambda: is_serving(self.control_plane), "the control plane")
            self._channel = cleanup.enter_context(grpc.insecure_channel(self.control_plane, CLIENT_OPTIONS))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def apply(self, files: CatalogFiles) -> registry_pb2.CatalogChange:
        """Returns once the sidecars serve the catalog. Raises `CatalogError`, and then the running one stays."""
        in_catalog = files.document["agents"]
        for agent in self._agents:
            if agent not in in_catalog and agent not in self.sidecars:
                raise mistake(f"The catalog has no agent {agent!r}. {suggest(agent, in_catalog)}")
        self.logs.forget_shown()
        change = RegistryStub(self._channel).Apply(files.apply_request(), metadata=bearer(self.token))
        if change.problems:
            raise files.located(problems_in(change))
        started = [self._start_sidecar(agent) for agent in self._agents or in_catalog if agent not in self.sidecars]
        self.sidecars = self.ports.oldest_first(self.sidecars)
        self._children.wait_until(lambda: all(map(is_serving, started)), "the sidecars")
        self._children.wait_until(lambda: self._acknowledged(change.version), "the sidecars")
        return change

    def status(self) -> fleet_pb2.FleetStatus:
        return FleetStub(self._channel).GetStatus(fleet_pb2.GetStatusRequest(), metadata=bearer(self.token))

    def sign_in_link(self) -> str:
        """For the console, which runs if `console_port` is given."""
        return ConsoleStub(self._channel).CreateLink(CreateLinkRequest(), metadata=bearer(self.token)).url

    def check(self) -> None:
        """Raises `ChildProcessError` if one of the processes has ended."""
        self._children.check()

    def _master_secret(self, cleanup: ExitStack) -> str:
        """Kept with the state that it encrypts. Its lock keeps a second stack out of the folder."""
        file = cleanup.enter_context(open_exclusively(self.state_dir / "master-key"))
        secret = self._env.get("REACH_MASTER_KEY", "").strip() or file.read().strip()
        if not secret:
            secret = secrets.token_hex(32)
            print(secret, file=file, flush=True)
        return secret

    def _start_sidecar(self, agent: str) -> str:
        address = self.sidecars[agent] = self._assign(Owner(agent, "grpc", self._port))
        token_file = self._scratch / f"{agent}.token"
        token_file.write_text(self._key.issue(Role.AGENT, agent, _TOKEN_LIFETIME))
        options = ["--listen", address, "--control-plane", self.control_plane, "--token-file", token_file]
        if self._mcp_port is not None:
            self.mcp_endpoints[agent] = self._assign(Owner(agent, "mcp", self._mcp_port))
            options += ["--mcp-listen", self.mcp_endpoints[agent]]
        options += ["--state-dir", self.state_dir / "sidecars" / agent]
        self._start(f"sidecar of {agent}", f"sidecar-{agent}", "sidecar", options)
        return address

    def _assign(self, owner: Owner) -> str:
        address = self.ports.assign(owner)
        if address != (usual := self.ports.addresses_of(owner)[0]):
            self.logs.show(
                f"Warning: Another program is using {usual}, so {owner.agent} is at {address} for this run. "
                f"A client that connects to {usual} reaches that program."
            )
        return address

    def _start(self, name: str, log_name: str, module: str, options: Sequence[object], **env: str) -> None:
        inherited = {variable: value for variable, value in self._env.items() if variable not in _NOT_INHERITED}
        # -P keeps a `sidecar` or `agent_reach` in the user's folder from being imported in place of ours.
        command = [sys.executable, "-P", "-m", module, *options]
        self._children.start(name, command, inherited | env, log=self.logs.create(log_name))

    def _acknowledged(self, version: int) -> bool:
        return all(sidecar.version >= version for sidecar in self.status().sidecars)
