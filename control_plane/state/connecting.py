"""Connects to Redis, alone, behind Sentinel or as a Cluster, and follows its primary through a failover.

The client never retries: a write whose reply was lost may have run.
"""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, ClusterDownError, ReadOnlyError, RedisClusterException, RedisError
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError

from control_plane.state.redis import SOCKET_TIMEOUT, EvenIfFull

STARTUP_TIMEOUT = 30.0
FORMAT = 2  # the format of everything in Redis. `features/migration.py` brings an earlier format up to it.
FORMAT_KEY = "reach:{meta}:format"
_NO_KEY = "reach:{meta}:nothing"
_SENTINEL_TIMEOUT = 1.0

log = logging.getLogger(__name__)


class _Following(AbstractConnection):
    """A hosted service moves its address to the new primary, and leaves connections to the old one open."""

    generation = 0  # each pool has a subclass, and so a generation of its own
    _opened_in = 0

    async def connect(self) -> None:
        """The pool calls this before each use."""
        if self._opened_in != self.generation:
            self._opened_in = self.generation
            await self.disconnect(nowait=True)
        await super().connect()  # type: ignore[no-untyped-call]

    async def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*args, **options)
        except ReadOnlyError:
            type(self).generation += 1
            raise


class _Server(EvenIfFull, Redis):  # type: ignore[misc]
    pass


class _Cluster(EvenIfFull, RedisCluster):  # type: ignore[misc]
    async def initialize(self, *args: Any, **options: Any) -> Any:
        with _as_redis_error():
            return await super().initialize(*args, **options)

    def get_node_from_key(self, *args: Any, **options: Any) -> Any:
        with _as_redis_error():
            return super().get_node_from_key(*args, **options)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        with _as_redis_error():
            return await super().execute_command(*args, **options)


@contextmanager
def _as_redis_error() -> Iterator[None]:
    """The library's errors for a cluster that is down are not `RedisError`s, which is what callers catch."""
    try:
        yield
    except RedisClusterException as error:
        raise RedisConnectionError(str(error)) from error


async def connect(url: str) -> Redis:
    redis = _client(url)
    if not isinstance(redis, RedisCluster):
        pool = redis.connection_pool
        pool.connection_class = type("Connection", (_Following, pool.connection_class), {})
    try:
        await _wait_for(redis)
        await _check_format(redis)
    except BaseException:
        await redis.aclose()
        raise
    return redis


async def find_primary_again(redis: Redis) -> None:
    """Asks a Cluster for its slots again. Any other client opens each connection anew before its next use."""
    if isinstance(redis, RedisCluster):
        with _as_redis_error():
            await redis.nodes_manager.initialize()
    else:
        cast(type[_Following], redis.connection_pool.connection_class).generation += 1


def _client(url: str) -> Redis:
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    options: dict[str, Any] = {
        "password": os.environ.get("REACH_REDIS_PASSWORD") or None,
        "socket_timeout": SOCKET_TIMEOUT,
        "socket_connect_timeout": SOCKET_TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }
    if not topology:
        return _Server.from_pool(
            BlockingConnectionPool.from_url(url, max_connections=500, timeout=SOCKET_TIMEOUT, **options)
        )
    options["max_connections"] = 5000  # these pools refuse, rather than wait, at their limit
    if topology == "cluster":
        return cast(Redis, _Cluster.from_url(parts._replace(scheme=scheme).geturl(), **options))
    if topology != "sentinel" or not parts.path.strip("/"):
        raise ValueError("--redis is redis://HOST, redis+sentinel://HOST,HOST/NAME or redis+cluster://HOST, or rediss.")
    user, at, hosts = parts.netloc.rpartition("@")
    options |= parse_url(f"{scheme}://{user}{at}primary?{parts.query}")
    del options["host"]
    options["ssl"] = options.pop("connection_class", None) is SSLConnection
    asking = {name: value for name, value in options.items() if name.startswith("ssl")} | {
        "password": os.environ.get("REACH_SENTINEL_PASSWORD") or None,
        "socket_timeout": _SENTINEL_TIMEOUT,
        "socket_connect_timeout": _SENTINEL_TIMEOUT,
    }
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = Sentinel([(a.hostname or "", a.port or 26379) for a in addresses], sentinel_kwargs=asking, **options)
    return cast(Redis, sentinel.master_for(parts.path.strip("/"), _Server))


async def _wait_for(redis: Redis) -> None:
    give_up = time.monotonic() + STARTUP_TIMEOUT
    while True:
        try:
            await redis.delete(_NO_KEY)  # a write, which a demoted primary refuses, and which a full one allows
            return
        except (RedisConnectionError, RedisTimeoutError, ClusterDownError, ReadOnlyError) as error:
            if time.monotonic() > give_up or isinstance(error, AuthenticationError):
                raise RedisError(f"Redis cannot be reached: {error}") from None
            log.info("Waiting for Redis: %s", error)
            await asyncio.sleep(0.5)


async def _check_format(redis: Redis) -> None:
    await redis.set(FORMAT_KEY, FORMAT, nx=True)
    stored = int(await redis.get(FORMAT_KEY) or FORMAT)
    if stored > FORMAT:
        raise ValueError(
            f"Redis holds format {stored}, and this release reads {FORMAT}. Run the release that wrote it."
        )
