import asyncio

from control_plane.features.results.service import ResultStore


async def test_a_full_store_drops_only_its_own_agents_oldest(redis):
    store, content = ResultStore(redis, capacity=35_000), b"\xff" * 10_000
    await store.keep("other", "0", content)
    for key in "012333":
        await store.keep("agent", key, content)
    assert [await store.load("agent", key) for key in "0123"] == [b"", content, content, content]
    assert await store.load("other", "0") == content
    assert await store.load("other", "1") == b""


async def test_a_result_expires_although_newer_ones_keep_coming(redis):
    store, newer = ResultStore(redis, lifetime=1), 0
    await store.keep("agent", "first", b"x")
    while await store.load("agent", "first"):
        await store.keep("agent", str(newer := newer + 1), b"x")
        await asyncio.sleep(0.1)
    while await redis.keys("*agent*"):
        await asyncio.sleep(0.1)
    assert newer
