"""What a replica puts back when Redis goes back in time, as after a failover to a replica that lagged."""

import pytest

from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror

KEY = "reach:{test}:pauses"


@pytest.fixture
def replica(redis):
    def start():
        bus = Bus(redis)
        mirror = Mirror(redis, bus, KEY, str)
        mirror.look = lambda: bus.signal(KEY)
        return mirror

    return start


async def checkpoint(redis):
    """A function that takes Redis back to now."""
    dumps = {key: await redis.dump(key) for key in await redis.keys()}

    async def go_back():
        await redis.flushall()
        for key, dump in dumps.items():
            await redis.restore(key, 0, dump)

    return go_back


async def as_stored(replica):
    newcomer = replica()
    await newcomer.look()
    return newcomer.values


async def test_lost_changes_of_every_kind_are_put_back(redis, replica):
    mirror = replica()
    for field in ("kept", "changed", "removed"):
        await mirror.put(field, "old")
    go_back = await checkpoint(redis)
    await mirror.put("added", "new")
    await mirror.put("changed", "new")
    await mirror.remove("removed")

    await go_back()
    await mirror.look()

    assert mirror.values == await as_stored(replica) == {"kept": "old", "changed": "new", "added": "new"}


async def test_a_change_made_after_the_loss_wins_and_does_not_hide_the_loss(redis, replica):
    mirror, unaware = replica(), replica()
    go_back = await checkpoint(redis)
    await mirror.put("first", "lost")
    await mirror.put("second", "lost")

    await go_back()
    await unaware.put("second", "newer")
    await mirror.look()

    assert await as_stored(replica) == {"first": "lost", "second": "newer"}


async def test_what_another_replica_removed_stays_removed_and_the_rest_outlives_an_empty_redis(redis, replica):
    await redis.hset(KEY, mapping={"": "", "kept": '"unstamped"', "removed": '"unstamped"'})
    mirror = replica()
    await mirror.look()

    assert await replica().remove("removed")
    await mirror.look()
    await redis.flushall()
    await mirror.look()

    assert await as_stored(replica) == {"kept": "unstamped"}


async def test_what_a_release_without_stamps_removed_stays_removed(redis, replica):
    await redis.hset(KEY, mapping={"": "", "removed": '"unstamped"'})
    mirror = replica()
    await mirror.look()

    await redis.hdel(KEY, "removed")
    await mirror.look()

    assert mirror.values == await as_stored(replica) == {}


async def test_an_emptied_hash_does_not_look_lost_to_a_release_without_stamps(redis, replica):
    mirror = replica()
    await mirror.put("only", "value")
    await mirror.remove("only")

    assert await redis.exists(KEY)
