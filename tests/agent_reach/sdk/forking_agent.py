"""Agents that fork. `forking_agent.py NAME` runs one, in a process where gRPC has not started, and it asserts."""

import asyncio
import multiprocessing
import os
import sys
import time

import pytest

from agent_reach import AsyncClient, CallFailed, Client, Provider, ReachError
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.testing import FakeClient
from agent_reach.v1.sidecar_pb2 import ListRequest

ADDRESS, FORK = os.environ["REACH_SIDECAR"], multiprocessing.get_context("fork")
client = Client()


def in_child(work):
    """The child ends as a program does, with Python's own clean-up, which `multiprocessing` skips."""
    if not (child := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def ping(_=None):
    return client.call("ping").unwrap()["path"]


async def ping_asynchronously():
    async with AsyncClient() as new:
        return await new.call("ping")


def is_refused(outcome):
    return outcome.error.code == "UNAVAILABLE" and "forked" in outcome.error.message and not outcome.error.retryable


def before_the_first_call():
    fake = FakeClient()
    fake.sidecar.on("ping", "pong")
    assert fake.call("ping").ok
    with FORK.Pool(2) as pool:
        assert pool.map(ping, range(4)) == ["/ping"] * 4
    in_child(lambda: (ping(), fake.call("ping").unwrap()))
    in_child(lambda: asyncio.run(ping_asynchronously()).unwrap())
    assert ping()


def after_a_call():
    def use_everything():
        assert is_refused(client.call("ping"))
        assert is_refused(Client().call("ping"))
        assert is_refused(asyncio.run(ping_asynchronously()))
        assert "forked" in Toolbox(client).call("ping", {}).text
        for use in client.capabilities, lambda: client.resolve("ping"), lambda: next(events), Provider().run:
            with pytest.raises(ReachError, match="forked"):
                use()
        client.close()

    client.peers.notify("forker", "first").unwrap()
    client.peers.notify("forker", "second").unwrap()
    events = client.subscribe("reach.messages")
    assert next(events).data["payload"] == "first"
    for _ in range(3):
        time.sleep(0.05)  # gRPC runs its fork handlers only when it is idle
        in_child(lambda: None)
    in_child(use_everything)
    with FORK.Pool(2) as pool, pytest.raises(CallFailed, match="forked"):
        pool.map(ping, range(4))
    assert next(events).data["payload"] == "second"
    assert ping()
    assert "GRPC_ENABLE_FORK_SUPPORT" not in os.environ


def after_an_asynchronous_call():
    async def parent():
        async with AsyncClient() as own:

            def child():
                assert is_refused(asyncio.run(own.call("ping")))

            assert (await own.call("ping")).ok
            (process := FORK.Process(target=child)).start()
            process.join()
            assert process.exitcode == 0
            assert (await own.call("ping")).ok

    asyncio.run(parent())


def after_another_librarys_blocking_call():
    import grpc

    from agent_reach.v1.sidecar_pb2_grpc import SidecarStub

    with grpc.insecure_channel(ADDRESS) as channel:
        SidecarStub(channel).List(ListRequest())
        in_child(ping)
        assert SidecarStub(channel).List(ListRequest()).count


def after_another_librarys_asynchronous_call():
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # as the manual tells such a program to
    import grpc

    from agent_reach.v1.sidecar_pb2_grpc import SidecarStub

    def child():
        assert is_refused(client.call("ping"))

    async def parent():
        async with grpc.aio.insecure_channel(ADDRESS) as channel:
            await SidecarStub(channel).List(ListRequest())
            (process := FORK.Process(target=child)).start()
            process.join()
            assert process.exitcode == 0

    asyncio.run(parent())


def provider():
    provider = Provider()

    @provider.query("forker.work")
    def work() -> int:
        """Starts a worker and terminates it."""
        started = FORK.Event()
        (worker := FORK.Process(target=lambda: (started.set(), time.sleep(600)))).start()
        started.wait()
        worker.terminate()
        worker.join()
        return worker.exitcode

    print("ready", flush=True)
    provider.run()


globals()[sys.argv[1]]()
