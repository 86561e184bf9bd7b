"""The Dockerfile's own steps, run with no container engine: /src and /opt move into a scratch folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agent_reach import Client
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL
from agent_reach.runtime.tokens import Role
from tests.support.processes import eventually, free_port
from tests.support.stack import MASTER_KEY, Program

ROOT = Path(__file__).parents[2]


def build(root, **arguments):
    """Returns the image's environment and command."""
    text = re.sub(r"(?<![\w.])/(src|opt|tmp)\b", rf"{root}/\1", (ROOT / "Dockerfile").read_text().replace("\\\n", ""))
    base = Path(sys.base_prefix, "bin")
    variables, env = {"PATH": f"{base}{os.pathsep}{os.defpath}"}, {}
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE):
        match instruction:
            case "WORKDIR":
                (folder := Path(rest)).mkdir(exist_ok=True)
            case "COPY" if not rest.startswith("--from"):
                *sources, target = rest.split()
                for source in sources:
                    assert f"!{source}\n" in (ROOT / ".dockerignore").read_text()
                    (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / target)
            case "ARG" | "ENV":
                for name, value in (pair.split("=", 1) for pair in rest.split()):
                    expanded = subprocess.check_output(["sh", "-c", f'printf %s "{value}"'], env=variables, text=True)
                    variables[name] = arguments.get(name, expanded)
                    if instruction == "ENV":
                        env[name] = variables[name]
            case "RUN":
                subprocess.run(rest, shell=True, check=True, cwd=folder, env=os.environ | variables)
            case "CMD":
                command = json.loads(rest)
    return env, command


def test_the_image_has_every_extra_that_a_connector_asks_for():
    source = "".join(path.read_text() for path in (ROOT / "agent_reach/connectors").rglob("*.py"))
    asked = set(re.findall(r'\bextra="([\w-]+)"', source))
    installed = re.search(r'"\.\[(.*)\]"', (ROOT / "Dockerfile").read_text())[1].split(",")
    assert asked
    assert asked | {"mysql", "postgresql"} <= set(installed)


@pytest.mark.long
def test_the_image_serves_a_call_offline_and_writes_nothing_to_its_root(stack, upstream, tmp_path, monkeypatch):
    env, command = build(tmp_path, EMBEDDING_MODEL=DEFAULT_MODEL)
    shutil.rmtree(tmp_path / "src")
    monkeypatch.chdir(tmp_path / "tmp")
    built = set((tmp_path / "opt").rglob("*"))
    stack.apply(f"""
        connectors: {{api: {{http: {{base_url: "{upstream.url}"}}}}}}
        capabilities: {{ping: {{kind: query, connector: api, description: Ping., request: {{path: /ping}}}}}}
        agents: {{support: {{allow: [{{capability: ping}}]}}}}
    """)
    Path("token").write_text(stack.token(Role.AGENT, "support"))

    def start(*command, **more):
        port = free_port()
        program = Program([*command, "--listen", port], tmp_path / f"{port}.log", port, env | more)
        stack.callback(program.kill)
        return program.start()

    command += ["--accept-risk", stack.env["REACH_ACCEPT_RISK"]]
    control_plane = start(*command, "--redis", stack.redis.url, REACH_MASTER_KEY=MASTER_KEY, HF_HUB_OFFLINE="1")
    sidecar = start("reach-sidecar", "--token-file", "token", "--control-plane", control_plane.address)

    subprocess.run(["python", "-m", "sidecar.probe", "ready", sidecar.address], env=env, check=True)
    subprocess.run(["python", "-c", "import asyncmy, mcp, nats, psycopg, websockets"], env=env, check=True)
    with Client(sidecar.address) as client:
        assert client.call("ping").ok
    eventually(lambda: "Loaded the embedding model" in control_plane.log, "the baked model")
    assert set((tmp_path / "opt").rglob("*")) == built
