"""The result cache and its invalidation, on two sidecars of two agents and two replicas."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import web
from redis.asyncio import Redis

from control_plane.features.cache.invalidation import invalidate
from tests.support.processes import eventually

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
  other: {http: {base_url: "%(url)s"}}
  doubtful: {http: {base_url: "%(url)s"}}
  doomed: {http: {base_url: "%(url)s"}}
capabilities:
  read: &read
    kind: query
    connector: api
    description: Read an order.
    input: {type: object, properties: {id: {type: string}, view: {type: string}}}
    request: {path: "/read/{id}"}
    cache: {ttl: 1h, tags: ["order:{id}"]}
    cost: 0.01
  read.edited: {<<: *read, description: "%(description)s"}
  read.briefly: {<<: *read, cache: {ttl: 100ms}}
  read.other: {<<: *read, connector: other}
  read.doubtful: {<<: *read, connector: doubtful}
  read.doomed: {<<: *read, connector: doomed}
  write: &write
    kind: action
    connector: api
    description: Change an order.
    input: {type: object, properties: {id: {type: string}}}
    request: {method: POST, path: "/write/{id}"}
  write.one: {<<: *write, invalidates: ["order:{id}"]}
  write.nothing: {<<: *write, invalidates: []}
  write.doubtful: {<<: *write, connector: doubtful}
  write.doomed: {<<: *write, connector: doomed}
agents:
  reader: {allow: [{capability: "*", actions: true}]}
  writer: {allow: [{capability: "write*", actions: true}]}
"""


@pytest.fixture(scope="module")
def client(stack, upstream):
    versions = itertools.count()
    upstream.on("/read/", lambda request: {"version": next(versions)})
    stack.apply(CATALOG % {"url": upstream.url, "description": "First."})
    return stack.client("reader")


@pytest.fixture(scope="module")
def writer(stack, client):
    """It is granted no cached query, and so cannot tell from its own catalog that anything is cached."""
    return stack.start_sidecar("writer", control_plane=stack.start_control_plane())


def cached(client, capability, order, **options):
    """Reads until the answer comes from the cache, which a slow control plane can put off. Returns its data."""

    def read():
        outcome = client.call(capability, {"id": order}, **options)
        return "cached result" in outcome.summary and outcome.data

    return eventually(read, "a cached result")


def test_a_hit_says_so_costs_nothing_and_ignores_the_order_of_keys(client):
    def hit():
        first, second = client.call("read", '{"id": "a", "view": "x"}'), client.call("read", '{"view":"x","id":"a"}')
        return "cached result" in second.summary and (first, second)

    first, second = eventually(hit)
    assert (second.cost, len(second.attempts), second.data, second.source) == (0, 0, first.data, first.source)


def test_other_parameters_other_users_and_old_age_miss(client):
    known = cached(client, "read", "b", context={"user": "ann"})
    assert client.call("read", {"id": "B"}, context={"user": "ann"}).data != known
    assert client.call("read", {"id": "b"}, context={"user": "bob"}).data != known
    assert client.call("read", {"id": "b"}, context={"user": "ann"}, user_token="t").data != known
    known = client.call("read.briefly", {"id": "b"}).data
    eventually(lambda: client.call("read.briefly", {"id": "b"}).data != known, "the result to expire")


def test_a_failure_is_not_kept(client, upstream):
    statuses = iter([404, 200])
    upstream.on("/read/absent", lambda request: web.json_response({}, status=next(statuses)))
    assert [client.call("read", {"id": "absent"}).ok for _ in range(2)] == [False, True]


def test_identical_misses_are_joined_and_outlive_an_impatient_leader(client, upstream):
    def joined(order):
        released = upstream.hold(f"/read/{order}")
        with ThreadPoolExecutor(9) as pool:
            leader = pool.submit(client.call, "read", {"id": order}, timeout=0.5)
            eventually(lambda: upstream.requests(f"/read/{order}") or leader.done())
            others = [pool.submit(client.call, "read", {"id": order}) for _ in range(8)]
            assert leader.result().error.code == "DEADLINE_EXCEEDED"
            released.set()
        assert all(other.result().ok for other in others)
        return len(upstream.requests(f"/read/{order}")) == 2

    assert any(joined(f"held-{n}") for n in range(10))  # calls are not joined while the control plane is slow


def test_an_action_drops_its_connectors_results_or_just_those_with_its_tags(client):
    one, two, other = cached(client, "read", "1"), cached(client, "read", "2"), cached(client, "read.other", "1")
    assert client.call("write.nothing", {"id": "2"}).ok
    assert client.call("write.one", {"id": "1"}).ok
    assert client.call("read", {"id": "1"}).data != one
    assert cached(client, "read", "2") == two
    assert client.call("write", {"id": "1"}).ok
    assert client.call("read", {"id": "2"}).data != two
    assert cached(client, "read.other", "1") == other


def test_nothing_is_cached_while_an_outcome_is_unknown(client, upstream):
    upstream.on("/write/lost", lambda request: web.Response(status=504))
    seen = [cached(client, "read.doubtful", "lost")]
    assert client.call("write.doubtful", {"id": "lost"}).error.code == "OUTCOME_UNKNOWN"
    seen += [client.call("read.doubtful", {"id": "lost"}).data for _ in range(2)]
    assert len({data["version"] for data in seen}) == 3


def test_a_read_that_raced_a_write_does_not_refill_the_cache(client, upstream):
    released = upstream.hold("/read/raced")
    with ThreadPoolExecutor() as pool:
        racing = pool.submit(client.call, "read", {"id": "raced"})
        eventually(lambda: upstream.requests("/read/raced"))
        assert client.call("write.one", {"id": "raced"}).ok
        upstream.on("/read/raced", {"written": True})
        released.set()
    assert racing.result().data == {"held": True}
    assert client.call("read", {"id": "raced"}).data == {"written": True}


def test_another_agents_write_is_heard_of_within_a_second(stack, client, writer):
    before, untouched = cached(client, "read", "far"), cached(client, "read", "near")
    assert stack.client(writer).call("write.one", {"id": "far"}).ok
    time.sleep(1)  # the promise itself, which holds however slow the machine is
    assert client.call("read", {"id": "far"}).data != before
    assert cached(client, "read", "far") != before
    assert cached(client, "read", "near") == untouched


def test_a_writer_that_dies_in_mid_write_has_told_the_others(stack, client, writer, upstream):
    before, released = cached(client, "read.doomed", "x"), upstream.hold("/write/fatal")
    with ThreadPoolExecutor() as pool:
        pool.submit(stack.client(writer).call, "write.doomed", {"id": "fatal"}, timeout=5)
        eventually(lambda: upstream.requests("/write/fatal"))
        writer.kill()
        released.set()
        eventually(lambda: client.call("read.doomed", {"id": "x"}).data != before)
    assert client.call("read.doomed", {"id": "x"}).data != client.call("read.doomed", {"id": "x"}).data


async def test_the_control_plane_can_invalidate_and_a_lost_log_drops_everything(stack, client):
    named, other = cached(client, "read", "event"), cached(client, "read", "quiet")
    async with Redis.from_url(stack.redis.url) as redis:
        await invalidate(SimpleNamespace(redis=redis, bus=AsyncMock()), "api", ["order:event"])  # its signal is lost
        eventually(lambda: cached(client, "read", "event") != named)
        assert cached(client, "read", "quiet") == other
        await redis.delete("reach:{cache}:writes")
        eventually(lambda: cached(client, "read", "quiet") != other)


def test_a_catalog_change_drops_only_what_it_affects(stack, client, upstream):
    edited, kept = cached(client, "read.edited", "c"), cached(client, "read", "c")
    stack.apply(CATALOG % {"url": upstream.url, "description": "Second."})
    assert client.call("read.edited", {"id": "c"}).data != edited
    assert cached(client, "read", "c") == kept


def test_a_sidecar_whose_control_plane_is_frozen_asks_the_upstream(stack, client):
    before = cached(client, "read", "frozen")
    os.kill(stack.control_plane.pid, signal.SIGSTOP)
    try:
        time.sleep(1)
        outcome = client.call("read", {"id": "frozen"})
    finally:
        os.kill(stack.control_plane.pid, signal.SIGCONT)
    assert outcome.ok
    assert outcome.data != before
    assert cached(client, "read", "frozen")
