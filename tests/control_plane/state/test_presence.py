"""Which replicas count as alive."""

import json
import time

from control_plane.state.presence import Presence

KEY = "reach:{test}:replicas"


def replica(redis):
    return Presence(redis, KEY, lambda written_at, value: json.dumps([written_at, value]), json.loads)


async def test_replicas_are_listed_in_the_order_of_their_last_writes_until_they_withdraw(redis):
    first, second = replica(redis), replica(redis)
    await first.publish("old")
    await second.publish("second")
    await first.publish("new")
    assert list((await second.live()).items()) == [(second.replica, "second"), (first.replica, "new")]
    await first.withdraw()
    assert await second.live() == {second.replica: "second"}


async def test_a_replica_that_has_stopped_writing_is_removed(redis):
    await redis.hset(KEY, "dead", json.dumps([time.time() - 60, "its sidecars"]))
    assert await replica(redis).live() == {}
    assert not await redis.exists(KEY)
