"""Sidecars that start, fill up, stop, die, and lose their control plane."""

import asyncio
import signal
import subprocess
import sys

import pytest

from agent_reach import AsyncClient, Client
from tests.support.processes import PATIENCE, eventually, free_port

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
capabilities:
  read: &read
    kind: query
    connector: api
    description: Read.
    input: {type: object, properties: {name: {type: string, default: x}}}
    request: {path: "/{name}"}
  limited: {<<: *read, rate_limit: 100/min}
  write: {<<: *read, kind: action, request: {method: POST, path: "/{name}"}}
agents:
  support: {allow: [{capability: "*", actions: true}]}
"""


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    sidecar = stack.start_sidecar("support", "--max-in-flight", 4, "--max-offline", "5s", wait=False)
    eventually(lambda: "Connected to" in sidecar.log)
    assert not sidecar.is_ready()
    assert stack.client(sidecar).call("read").error.code == "UNAVAILABLE"
    stack.apply(CATALOG % {"url": upstream.url})
    return sidecar


@pytest.fixture
async def client(sidecar):
    if not sidecar.running:
        sidecar.start()
    async with AsyncClient(sidecar.wait_until_ready().address) as client:
        yield client


async def held(client, upstream, capability, name):
    """A call that has reached the upstream and waits there."""
    before = len(upstream.requests(f"/{name}"))
    task = asyncio.create_task(client.call(capability, {"name": name}, timeout=60))
    await asyncio.to_thread(eventually, lambda: len(upstream.requests(f"/{name}")) > before)
    return task


async def test_calls_past_the_bound_are_overloaded(client, upstream):
    released = upstream.hold("/full")
    running = [await held(client, upstream, "read", "full") for _ in range(4)]
    error = (await client.call("read")).error
    released.set()
    assert (error.code, error.retryable) == ("OVERLOADED", True)
    assert all(outcome.ok for outcome in await asyncio.gather(*running))


async def test_sigterm_finishes_and_audits_what_is_running(client, sidecar, upstream, stack):
    released = upstream.hold("/drain")
    running = await held(client.run("drained"), upstream, "write", "drain")
    sidecar.signal(signal.SIGTERM)
    await asyncio.to_thread(eventually, lambda: not sidecar.is_ready())
    assert (await client.call("write")).error.code == "UNAVAILABLE"
    released.set()
    assert (await running).ok
    assert await asyncio.to_thread(sidecar.wait) == 0
    assert stack.audit(run_id="drained")[0]["status"] == "STATUS_OK"


async def test_after_a_crash_the_sdk_sends_a_query_again_and_never_an_action(client, sidecar, upstream, monkeypatch):
    monkeypatch.setattr("agent_reach.sdk.connection.CONNECT_TIMEOUT", 60)
    assert (await client.call("read")).ok
    released = upstream.hold("/crash")
    query = await held(client, upstream, "read", "crash")
    action = await held(client, upstream, "write", "crash")
    sidecar.kill()
    error = (await action).error
    assert (error.code, error.retryable) == ("OUTCOME_UNKNOWN", False)
    released.set()
    await asyncio.to_thread(sidecar.start)
    assert (await query).ok
    assert [seen.method for seen in upstream.requests("/crash")] == ["GET", "POST", "GET"]


async def test_without_the_control_plane_only_free_queries_go_on_and_not_for_ever(client, stack):
    stack.control_plane.kill()
    assert (await client.run("offline").call("read")).ok
    assert (await client.call("limited")).error.code == "UNAVAILABLE"
    while (outcome := await client.call("read")).ok:
        await asyncio.sleep(0.1)
    assert "too long" in outcome.error.message

    await asyncio.to_thread(stack.control_plane.start)
    while not (await client.call("limited")).ok:
        await asyncio.sleep(0.1)
    assert len(stack.audit(run_id="offline")) == 1


def test_with_no_sidecar_a_call_is_unavailable(monkeypatch):
    monkeypatch.setattr("agent_reach.sdk.connection.CONNECT_TIMEOUT", 0.1)
    monkeypatch.setenv("REACH_SIDECAR", f"127.0.0.1:{free_port()}")
    with Client() as client:
        errors = [client.call("write").error for _ in range(2)]
    assert [(error.code, error.retryable) for error in errors] == [("UNAVAILABLE", True)] * 2


def test_a_sidecar_with_no_token_file_does_not_start(stack, tmp_path):
    options = ["--listen", f"127.0.0.1:{free_port()}", "--control-plane", stack.control_plane.address]
    command = [sys.executable, "-m", "sidecar", *options, "--state-dir", tmp_path, "--token-file", tmp_path / "typo"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and "typo cannot be read: No such file" in done.stderr.splitlines()[-1]
