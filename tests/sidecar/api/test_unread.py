import asyncio

from sidecar.api.unread import STALLED_AFTER, Unread


async def test_outcomes_wait_for_a_reader_and_only_a_stalled_streams_queries_are_dropped():
    streams, now = set(), 0
    slow, other = (Unread(streams, 100, lambda: now) for _ in range(2))
    assert await slow.admit(100, may_drop=True)
    query = asyncio.create_task(slow.admit(100, may_drop=True))
    await asyncio.sleep(0)
    assert not query.done()
    slow.written(100)
    assert await query

    now += STALLED_AFTER
    assert not await slow.admit(1, may_drop=True)
    assert await other.admit(500, may_drop=True)
    action = asyncio.create_task(slow.admit(1, may_drop=False))
    await asyncio.sleep(0)
    assert not action.done()
    slow.close()
    assert await action
