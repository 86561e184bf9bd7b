"""The package as users get it: in an environment of its own, with only the dependencies that it declares."""

import subprocess
import sys

import pytest

from tests.support.dev import Dev
from tests.support.installs import ROOT, UV, git_url

CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  ping: {kind: query, connector: api, description: Ping., request: {path: /ping}, rate_limit: 10/min}
agents:
  support: {allow: [{capability: ping}]}
"""


def built_wheel(folder):
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize(("source", "redis"), [(built_wheel, False), (git_url, True)])
def test_installed_outside_the_checkout_reach_dev_serves_a_call(source, redis, tmp_path, upstream):
    venv, project = tmp_path / "venv", tmp_path / "project"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    install = ["pip", "install", "--python", venv, "--constraint", "requirements.lock", source(tmp_path / "source")]
    subprocess.run([*UV, *install], cwd=ROOT, check=True)
    project.mkdir()
    (project / "catalog.yaml").write_text(CATALOG.replace("URL", upstream.url))

    with Dev(project, reach=venv / "bin/reach", redis=redis) as dev:
        done = dev.reach("call", "ping")

    assert done.returncode == 0, done.stderr
    assert '"path":"/ping"' in done.stdout
