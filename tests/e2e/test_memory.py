"""Redis's memory: each agent's share of it, and what goes on when it is full."""

import pytest
import redis

from tests.support.processes import eventually
from tests.support.stack import RedisServer, Stack

MB = 2**20
SIZE = 24 * MB
CATALOG = """
connectors:
  shop: {http: {base_url: "%s"}}
capabilities:
  look: {kind: query, description: Look., connector: shop, request: {path: /look}, rate_limit: 1000/s}
  order:
    kind: action
    description: Order.
    connector: shop
    input: {type: object, properties: {n: {type: integer}}}
    request: {method: POST, path: "/order/{n}"}
agents:
  greedy: {allow: [{connector: shop}]}
  modest: {allow: [{connector: shop}]}
"""


@pytest.fixture
def stack(tmp_path, upstream):
    with Stack(tmp_path, redis=RedisServer, redis_options=["--maxmemory", SIZE]) as stack:
        stack.apply(CATALOG % upstream.url)
        stack.store = stack.enter_context(stack.redis.client())
        yield stack


def overfill(store):
    store.config_set("maxmemory", 0)
    store.setrange("another program's", SIZE, "x")
    store.config_set("maxmemory", SIZE)
    with pytest.raises(redis.OutOfMemoryError):
        store.set("more", "x")


def code_of(outcome):
    return outcome.error.code if outcome.error else "OK"


def test_on_a_full_redis_a_replica_starts_and_sidecars_learn_of_pauses_and_revocations(stack):
    overfill(stack.store)
    stack.control_plane.stop()
    stack.control_plane.start()
    greedy, modest = stack.client("greedy"), stack.client("modest")
    assert code_of(greedy.call("look")) == code_of(modest.call("look")) == "OK"

    stack.reach("pause", "--agent", "greedy")
    eventually(lambda: code_of(greedy.call("look")) == "NOT_ALLOWED")
    stack.reach("revoke-token", "--agent", "modest")
    eventually(lambda: code_of(modest.call("look")) == "NOT_ALLOWED")
