"""agent-reach-sdk as an agent's author gets it. `make test-packages` adds the cases that download the most."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.installs import ROOT, UV, Venv, git_url

SDK = ROOT / "packaging/sdk"
LOCKED = ("--constraint", "requirements.lock")
CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  ping: {kind: query, connector: api, description: Ping., request: {path: /ping}}
agents:
  support: {allow: [{capability: ping}]}
"""
CALL = """
import warnings; warnings.simplefilter("error")
import agent_reach.adapters.anthropic, agent_reach.adapters.openai
from agent_reach import Client
with Client() as client:
    print(client.call("ping").unwrap()["path"])
"""
FORK = """
import os, time
from agent_reach import Client
(client := Client()).call("ping").unwrap()
for _ in range(10):
    time.sleep(0.05)
    assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0
"""
FAKE = """
from agent_reach.testing import FakeClient
client = FakeClient()
client.sidecar.on("ping", "pong")
client.sidecar.on("get", {}, input_schema={"type": "object", "properties": {"id": {"type": "integer"}}})
print(client.call("ping").data, client.call("get", {"id": "7"}).ok, client.call("get", {"id": "x"}).error.message)
"""
CHECKED = 'pong True id: expected integer, got "x".\n'
STACK = """
from agent_reach.testing.stack import running
with running("catalog.yaml") as reach:
    print(reach.client("support").call("ping").ok, reach.records("status")[0]["agent"])
"""


@pytest.fixture(scope="module")
def address(stack, upstream):
    stack.apply(CATALOG.replace("URL", upstream.url))
    return stack.start_sidecar("support").address


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """uv builds the wheel from the sdist, so the wheel tests both."""
    folder = tmp_path_factory.mktemp("built")
    subprocess.run([*UV, "build", "--out-dir", folder, SDK], check=True)
    git = f"{git_url(folder / 'repository')}#subdirectory=packaging/sdk"
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz")), "git": git}


@pytest.fixture
def venv(tmp_path, upstream):
    venv = Venv(tmp_path / "venv")
    (venv.folder / "catalog.yaml").write_text(CATALOG.replace("URL", upstream.url))
    return venv


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def requirements(project):
    return [*project["dependencies"], *(each for extra in project["optional-dependencies"].values() for each in extra)]


def assert_small_and_whole(venv, address):
    megabytes = sum(path.stat().st_size for path in venv.packages.rglob("*") if path.is_file()) / 1e6
    print(f"\n{megabytes:.1f} MB: {venv.versions()}")
    assert len(venv.versions()) <= 6 and megabytes <= 30
    assert not any((venv.packages / name).exists() for name in ("sidecar", "control_plane", "agent_reach/cli"))
    assert (venv.packages / "agent_reach/py.typed").exists()
    assert next(venv.packages.glob("agent_reach_sdk-*/licenses/LICENSE")).read_text() == (ROOT / "LICENSE").read_text()
    assert venv.run(CALL, REACH_SIDECAR=address) == "/ping\n"


def test_the_two_packages_agree_and_every_requirement_has_a_lower_bound():
    sdk, full = project(SDK), project(ROOT)
    del sdk["optional-dependencies"]["testing"]

    assert (sdk["version"], sdk["requires-python"]) == (full["version"], full["requires-python"])
    assert set(requirements(sdk)) <= set(requirements(full))
    assert [each for each in requirements(full) if ">=" not in each] == []


def test_from_a_wheel_it_is_small_and_says_what_its_test_helpers_lack(venv, sources, address):
    venv.uv("install", *LOCKED, sources["wheel"])

    assert_small_and_whole(venv, address)
    with pytest.raises(AssertionError, match=r"(?s)line 6.*`testing` extra"):
        venv.run(FAKE)
    with pytest.raises(AssertionError, match="FileNotFoundError: The real stack needs the `reach` command"):
        venv.run(STACK)


def test_from_git_it_works_with_protobuf_5_and_its_other_lowest_versions(venv, sources, address):
    wheels = ("--only-binary", "grpcio", "--only-binary", "msgspec")  # the oldest have none for a new Python
    venv.uv("install", "--resolution", "lowest", *wheels, f"agent-reach-sdk[testing] @ {sources['git']}")

    assert venv.versions()["protobuf"].startswith("5.")
    assert venv.run(CALL, REACH_SIDECAR=address) == "/ping\n"
    assert venv.run(FAKE) == CHECKED


@pytest.mark.parametrize("platform", ["x86_64-pc-windows-msvc", "x86_64-unknown-linux-musl", "aarch64-apple-darwin"])
def test_its_dependencies_have_wheels_for(platform):
    options = ["--python-platform", platform, "--only-binary", ":all:", "--extra", "testing", *LOCKED]
    resolved = subprocess.check_output([*UV[:-1], "pip", "compile", SDK / "pyproject.toml", *options], cwd=ROOT)
    assert b"grpcio==" in resolved


def test_it_imports_and_serves_without_what_windows_lacks():
    program = """
import asyncio, os, signal, sys
import google.protobuf.descriptor, grpc.aio, msgspec, random, tempfile, shutil, uuid, concurrent.futures.thread
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
del os.fork, os.register_at_fork, asyncio.SelectorEventLoop.add_signal_handler
import agent_reach, agent_reach.testing.stack, agent_reach.adapters.turns
sys.platform = "linux"
provider = agent_reach.Provider()
async def serve(drain):
    signal.raise_signal(signal.SIGINT)
    await asyncio.sleep(60)
provider.serve = serve
provider.run()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=50)


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_installs_with_the_newest_dependencies(venv, sources, address, installer, source):
    if installer == "pip":
        venv.pip("install", sources[source])
    else:
        venv.uv("install", "--compile-bytecode", sources[source])

    assert_small_and_whole(venv, address)


@pytest.mark.long
@pytest.mark.parametrize(
    ("others", "module"),
    [
        (["langgraph-cli[inmem]"], "langgraph_runtime_inmem"),
        (["autogen-agentchat>=0.7", "autogen-ext[grpc]>=0.7"], "autogen_agentchat.agents"),
    ],
)
def test_it_joins_an_agents_stack_without_changing_it(venv, sources, address, others, module):
    venv.uv("install", *others)
    before = venv.versions()
    venv.uv("install", *others, f"{sources['wheel']}[testing]")
    print(f"\n{others}: protobuf {before['protobuf']}, grpcio {before['grpcio']}")

    assert before.items() <= venv.versions().items()
    assert venv.run(f"import {module}\n{CALL}", REACH_SIDECAR=address) == "/ping\n"
    venv.run(FORK, REACH_SIDECAR=address)
    assert venv.run(FAKE) == CHECKED


@pytest.mark.long
def test_the_langchain_extra_runs_the_manuals_example(venv, sources, address):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/frameworks.md").read_text(), re.DOTALL)
    example = next(block for block in blocks if "create_agent" in block)
    model = """
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, **options):
        print(messages[-1].content)
        return super()._generate(messages, **options)
MODEL = Model(messages=iter([AIMessage("", tool_calls=[{"name": "ping", "args": {}, "id": "1"}]), "Done."]))
"""
    venv.uv("install", f"{sources['wheel']}[langchain]")

    assert '"path":"/ping"' in venv.run(model + example, REACH_SIDECAR=address, LANGSMITH_TRACING="false")


@pytest.mark.long
def test_the_real_stack_comes_from_a_reach_command_in_another_environment(venv, sources):
    venv.uv("install", sources["wheel"])

    assert venv.run(STACK, PATH=str(Path(sys.executable).parent)) == "True support\n"


@pytest.mark.long
def test_both_packages_can_be_installed_and_either_restored_once_the_other_is_removed(venv, sources, address):
    restore = ("install", "--force-reinstall", "--no-deps")
    venv.uv("install", *LOCKED, ROOT)
    venv.pip("install", sources["wheel"])
    assert venv.run(STACK) == "True support\n"

    venv.pip("uninstall", "--yes", "agent-reach-sdk")
    venv.pip(*restore, ROOT)
    assert venv.run(STACK) == "True support\n"

    venv.pip("install", sources["wheel"])
    venv.pip("uninstall", "--yes", "agent-reach-sidecar")
    venv.pip(*restore, sources["wheel"])
    assert venv.run(CALL, REACH_SIDECAR=address) == "/ping\n"
    with pytest.raises(AssertionError, match="needs the `reach` command"):
        venv.run(STACK)
