import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import PATIENCE
from tests.support.providers import ProviderProcess, reachable

AGENT = Path(__file__).with_name("forking_agent.py")
CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  ping: {kind: query, connector: api, description: Ping., request: {path: /ping}}
agents:
  forker: {allow: [{capability: ping}, {capability: forker.*}], provides: [forker.*], writes_to: [forker]}
"""


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    stack.apply(CATALOG.replace("URL", upstream.url))
    return stack.start_sidecar("forker")


def run(agent, sidecar):
    env = os.environ | {"REACH_SIDECAR": sidecar.address}
    done = subprocess.run([sys.executable, AGENT, agent], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("forked", ["before_the_first_call", "after_another_librarys_blocking_call"])
def test_a_client_works_in_a_child_and_in_its_parent(sidecar, forked):
    run(forked, sidecar)


@pytest.mark.parametrize(
    "forked", ["after_a_call", "after_an_asynchronous_call", "after_another_librarys_asynchronous_call"]
)
def test_a_child_that_cannot_use_grpc_is_told_why_and_leaves_its_parent_working(sidecar, forked):
    run(forked, sidecar)


def test_terminating_a_providers_child_ends_the_child_and_not_the_provider(stack, sidecar):
    provider, client = ProviderProcess(stack, AGENT, sidecar, "provider").start(), stack.client(sidecar)
    reachable(client, "forker.work")

    assert [client.call("forker.work").unwrap() for _ in range(2)] == [-signal.SIGTERM] * 2
    assert provider.running
