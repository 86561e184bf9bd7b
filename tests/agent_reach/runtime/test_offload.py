import asyncio
import sys
import threading
import time

import pytest

from agent_reach.runtime.offload import LARGE_BYTES, offload, offload_if_large, paced


async def test_only_large_work_leaves_the_event_loop():
    assert await offload_if_large(LARGE_BYTES, threading.get_ident) == threading.get_ident()
    assert await offload_if_large(LARGE_BYTES + 1, threading.get_ident) != threading.get_ident()


async def test_threads_switch_quickly_until_the_last_work_has_ended():
    usual, release = sys.getswitchinterval(), threading.Event()
    longer = asyncio.create_task(offload(lambda: release.wait(60)))
    with pytest.raises(ZeroDivisionError):
        await offload(lambda: 1 / 0)
    meanwhile = sys.getswitchinterval()
    release.set()
    await longer
    assert meanwhile < usual == sys.getswitchinterval()


async def test_a_paced_loop_lets_others_run_before_it_ends():
    seen = []
    asyncio.get_running_loop().call_soon(seen.append, "other")
    async for item in paced("ab"):
        seen.append(item)
        time.sleep(0.01)
    assert seen == ["a", "other", "b"]
