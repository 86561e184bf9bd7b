"""One installation through an upgrade, and the programs of any version that run on it.

A released version runs only as processes of its own, from its toolset, and so keeps its own modules, stubs and
dependencies. Every version is driven as its users drive it: by the SDK, the `reach` command and HTTP.
"""

import json
import os
import shutil
import subprocess
import sys
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web

from tests.support.events import SECRET, Sender
from tests.support.processes import eventually, free_port
from tests.support.redis_server import RedisServer
from tests.support.stack import MASTER_KEY, Program
from tests.support.tools import tool_folder
from tests.support.upstream import Upstream

HERE = Path(__file__).parent
CURRENT = Path(sys.executable).parent
SECRETS = {"REACH_MASTER_KEY": MASTER_KEY, "HOOK_SECRET": SECRET, "FIRST_SECRET": "the first secret"}


def programs_of(release):
    return tool_folder(f"release-{release}") / "venv/bin"


def source_of(release):
    return tool_folder(f"release-{release}") / "source"


class User(ExitStack):
    """user.py, under one version's interpreter."""

    def __init__(self, programs):
        super().__init__()
        env = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
        command = [programs / "python", "-I", HERE / "user.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = self.enter_context(subprocess.Popen(command, env=env, text=True, **pipes))
        self.kill = self.callback(self._process.kill)

    def ask(self, name, **request):
        print(json.dumps([name, request], default=str), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["value"]


class Site(ExitStack):
    """What an upgrade leaves in place: the upstreams, the addresses, the tokens, the state folders and Redis's data."""

    def __init__(self, folder, release):
        super().__init__()
        self.folder, self.release = folder, release
        self.env = dict(SECRETS)
        self.while_down = []  # what stories want done between the release's end and this version's start
        self.port, self.console, self._hooks = free_port(), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"

    def open(self):
        """Runs the release's control plane, with the catalog applied."""
        self.released, self.current = (self.enter_context(User(each)) for each in (programs_of(self.release), CURRENT))
        self.upstream, self.hooks = self.enter_context(Upstream()), self.enter_context(Sender(self._hooks))
        self._holds = self.enter_context(ExitStack())
        self.upstream.on("/embeddings", _embed)
        self.upstream.on("/open", {"orders": [{"id": 1, "state": "new"}, {"id": 2, "state": "new"}]})
        self.upstream.on("/token", {"access_token": "the first access token"})
        self.upstream.on("/inbox", lambda request: web.Response(status=503))
        (self.folder / "vars").write_text(f"UPSTREAM={self.upstream.url}")
        (self.folder / "parts/mounted").mkdir(parents=True)
        (self.folder / "parts/mounted/agents.yaml").write_text("agents: {mounted: {}}")
        self.start_redis("redis")
        self.start_control_plane(programs_of(self.release))
        self.admin = self.token("--admin")
        for agent in ("support", "analyst", "intern"):
            (self.folder / f"{agent}.token").write_text(self.token("--agent", agent))
        Side(self, self.released, {}).reach("apply", HERE / "catalog.yaml", "--vars", self.folder / "vars")

    def token(self, *options):
        """Every token is the release's, so that each use shows that it is still accepted."""
        return self.released.ask("reach", arguments=["token", *options], env=SECRETS, stdin="").strip()

    def hold(self, prefix):
        released = self.upstream.hold(prefix)
        self._holds.callback(released.set)
        return released

    def start_redis(self, name, backup=None):
        """A backup is restored as docs/reference/operations.md says."""
        (self.folder / name).mkdir()
        if backup:
            shutil.copy(backup, self.folder / name / "appendonly.aof")
        self.redis = RedisServer(self.folder / name, "--appendonly", "yes", "--appendfsync", "always")
        self.callback(self.redis.kill)
        self.redis.start()
        self.store = self.enter_context(self.redis.client())

    def start_control_plane(self, programs):
        options = {
            "--redis": self.redis.url,
            "--state-dir": self.folder / "control-plane",
            "--parts": self.folder / "parts",
            "--console-listen": self.console,
            "--webhook-listen": self._hooks,
            "--inbox-webhook": f"{self.upstream.url}/inbox",
            "--embedding-url": self.upstream.url,
            "--embedding-model": "any",
        }
        self.control_plane = self._start(programs / "reach-control-plane", self.port, options, self.env)
        self.control_plane.wait_until_ready()

    def start_replica(self, programs):
        """Another one, beside `control_plane`."""
        options = {
            "--redis": self.redis.url,
            "--state-dir": self.folder / "replica",
            "--parts": self.folder / "parts",
            "--console-listen": f"127.0.0.1:{free_port()}",
            "--webhook-listen": (hooks := f"127.0.0.1:{free_port()}"),
        }
        replica = self._start(programs / "reach-control-plane", free_port(), options, self.env)
        return replica, self.enter_context(Sender(hooks))

    def start_sidecars(self, programs, *agents, state="sidecars", replica=None):
        sidecars = {}
        for agent in agents:
            options = {
                "--control-plane": (replica or self.control_plane).address,
                "--token-file": self.folder / f"{agent}.token",
                "--state-dir": self.folder / state,
            }
            sidecars[agent] = self._start(programs / "reach-sidecar", free_port(), options)
        return {agent: sidecar.wait_until_ready() for agent, sidecar in sidecars.items()}

    def _start(self, program, port, options, env=None):
        command = [program, "--listen", f"127.0.0.1:{port}", *(word for option in options.items() for word in option)]
        process = Program(command, self.folder / f"{program.name}-{port}.log", port, env)
        self.callback(process.kill)
        return process.start(wait=False)


class Side:
    """An SDK and a `reach` command, with the sidecars that they use. `scope` is its calls' run and their end user."""

    def __init__(self, site, user, sidecars, scope="", replica=None, hooks=None):
        self.replica, self.hooks = replica, hooks or site.hooks
        self.site, self.upstream, self.user, self.sidecars, self.scope = site, site.upstream, user, sidecars, scope

    def within(self, scope):
        return Side(self.site, self.user, self.sidecars, scope, self.replica, self.hooks)

    def sdk(self, method, *arguments, agent="support", wait=True, **options):
        request = {"method": method, "arguments": arguments, "options": options}
        value = self.user.ask("sdk" if wait else "begin", **self._as(agent), **request)
        return SimpleNamespace(**value) if isinstance(value, dict) else value

    def call(self, capability, params=None, **options):
        return self.sdk("call", capability, params, **options)

    def data(self, capability, params=None, **options):
        outcome = self.call(capability, params, **options)
        assert not outcome.code, outcome.text
        return outcome.data

    def handle(self, capability, params=None, **options):
        """Of work that outlasts its call."""
        return self.data(capability, params, timeout=2, **options)["job"]

    def consume(self, capability, params, count=1, *, agent="support", acknowledge=True):
        request = {"capability": capability, "params": params, "count": count, "acknowledge": acknowledge}
        return self.user.ask("consume", **self._as(agent), **request)

    def provide(self, *, stalls=False):
        self.user.ask("provide", sidecar=self.sidecars["analyst"].address, stalls=stalls)
        eventually(lambda: self.call("analyst.double", {"number": 21}, repeat=True).data == 42, "the provider")

    @contextmanager
    def providing(self):
        self.provide()
        try:
            yield
        finally:
            self.user.ask("stop_providing")

    def reach(self, *arguments, token=None, stdin=""):
        replica = self.replica or self.site.control_plane
        env = {"REACH_TOKEN": token or self.site.admin, "REACH_CONTROL_PLANE": replica.address}
        return self.user.ask("reach", arguments=arguments, env=env, stdin=stdin)

    def records(self, *arguments, **having):
        """What a command prints with --json, narrowed to the records that have these values."""
        records = map(json.loads, self.reach(*arguments, "--json").splitlines())
        return [record for record in records if having.items() <= record.items()]

    def sent(self, prefix):
        """The requests that the upstream has had in this scope."""
        return self.upstream.requests(f"{prefix}/{self.scope}/")

    def on(self, prefix, answer):
        self.upstream.on(f"{prefix}/{self.scope}/", answer)

    def hold(self, prefix):
        return self.site.hold(f"{prefix}/{self.scope}/")

    def _as(self, agent):
        return {"sidecar": self.sidecars[agent].address, "scope": self.scope}


async def _embed(request):
    """A text's vector counts its runs of three letters, which is enough to pass for a model."""
    vectors = []
    for text in (await request.json())["input"]:
        counts = Counter(zlib.crc32(text[at : at + 3].lower().encode()) % 64 for at in range(len(text)))
        vectors.append([counts[place] for place in range(64)])
    return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}
