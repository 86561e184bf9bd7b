"""Unfinished work, and the one way of waiting for it."""

import time
from types import SimpleNamespace

import pytest

from sidecar.features.actions import stored
from sidecar.features.handles import Handles
from sidecar.pipeline.call import Call, Request, Result, Unfinished

RUNNING = Unfinished.of("It is running.", "Do not send it again.", "task-1f", progress=3)


def call_with(seconds, **params):
    return Call(Request("reach.wait", params), deadline=time.monotonic() + seconds)


@pytest.mark.parametrize(("handle", "follower"), [(" task-1f ", "task"), ("1f2e", ""), ("other-1f", "")])
async def test_a_handle_goes_to_the_follower_of_its_first_word_and_else_to_jobs(handle, follower):
    handles = Handles(SimpleNamespace(draining=False))
    for name in ("task", ""):

        async def follow(call, handle, name=name):
            return Result([name, handle])

        handles.followers[name] = follow
    assert (await handles.built_in.handler(call_with(60, job=handle))).data == [follower, handle.strip()]


async def test_waiting_ends_with_what_is_found_or_as_soon_as_the_sidecar_drains():
    runner, finds = SimpleNamespace(draining=False), iter([None, None, 0, None])

    async def look():
        return next(finds)

    async def look_and_drain():
        runner.draining = True
        return await look()

    handles = Handles(runner)
    assert await handles.wait(call_with(60), look) == 0
    assert await handles.wait(call_with(60), look_and_drain) is None


def test_a_stored_handle_comes_back_as_unfinished_work():
    replayed = stored.unpack(stored.pack(RUNNING, "policy"), "policy")
    assert replayed.handle == "task-1f"
    assert (replayed.data, replayed.summary, replayed.degraded) == (RUNNING.data, RUNNING.summary, True)


def test_a_stage_that_needs_a_finished_result_gets_a_failure_with_only_the_handle():
    failure = RUNNING.as_failure()
    assert (failure.code, failure.message, failure.data) == ("IN_PROGRESS", "It is running.", {"job": "task-1f"})
    assert 'reach.wait with job "task-1f"' in failure.suggestion
