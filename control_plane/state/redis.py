"""Scripts, writes that replicas confirm, and the server's clock.

Keys are `reach:{tag}:...`. The keys of one script share a tag, and are all passed in KEYS. A write whose reply was lost
may have run, so each script carries an id that makes repeating it harmless.

Redis refuses none of our writes for lack of memory. The memory feature refuses what agents add well before Redis is
full. The rest is small and must go on: pauses, revocations, notices, settlements and the work that frees memory.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

SOCKET_TIMEOUT = 5.0  # a blocking read must ask for less
REPLICA_TIMEOUT_MS = 1000

# A full Redis lets a script run to its end once it has made a write that needs no memory. This one changes nothing.
# Unlike the flag `allow-oom`, it also runs on the in-memory store of `reach dev`.
_EVEN_IF_FULL = "redis.call('PEXPIREAT', KEYS[1], 1, 'GT') "
_ONE_COMMAND = _EVEN_IF_FULL + "return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"

Script: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Awaitable[Any]]  # takes keys and arguments


class NotReplicatedError(RedisError):
    """The primary may have the write, and a failover could still lose it. The message is for the caller."""


class NoRoomError(RedisError):
    """Nothing was written, because a share of Redis's memory is used up. The message is for the caller."""


class EvenIfFull:
    """A client's mixin. If Redis refuses a command on one key for lack of memory, it sends it again in a script."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        execute = super().execute_command  # type: ignore[misc]
        try:
            return await execute(*args, **options)
        except OutOfMemoryError:
            return await execute("EVAL", _ONE_COMMAND, 1, args[1], args[0], *args[2:])


class RedisReplicas:
    """The replicas of Redis that must hold a write before anybody is told that it is done."""

    def __init__(self, redis: Redis) -> None:
        self.wanted = 0  # how many must confirm a write; the set-up monitor keeps it up to date
        self.failures: dict[str, RedisError] = {}  # the failures of the last probe, by primary
        self._redis = redis

    async def run(self, source: str, keys: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Runs a script, and waits until the replicas hold what it wrote and what it read."""
        if self.failures and _primary_of(self._redis, keys[0]) in self.failures:
            # The script is not run, because a lease that reaches nobody would still use up its limit.
            raise NotReplicatedError("Redis and its replicas confirm no writes. `reach status` says what to do.")
        [result] = await self._wait(keys[0], ("EVAL", source, len(keys), *keys, *arguments))
        return result

    async def probe(self) -> None:
        """Tries a write on each primary."""
        failures: dict[str, RedisError] = {}
        for primary, key in _key_on_each_primary(self._redis).items():
            try:
                await self._wait(key)
            except (NotReplicatedError, ResponseError) as error:
                failures[primary] = error
        self.failures = failures

    @asynccontextmanager
    async def confirming(self) -> AsyncIterator[None]:
        """Waits after the block until the replicas hold all that it wrote. Unlike a script, the block always runs."""
        before = None
        with suppress(RedisError):  # the primary that is away may not be one that the block needs
            before = await self._run_ids()
        yield
        if self.wanted:
            try:
                for key in _key_on_each_primary(self._redis).values():
                    await self._wait(key)
                failed_over = await self._run_ids() != before
            except RedisError as error:
                raise NotReplicatedError(str(error)) from error
            if failed_over:
                raise NotReplicatedError("Redis changed meanwhile.")

    async def _run_ids(self) -> set[Any]:
        routes = primaries(self._redis) if self.wanted else ()
        return {(await self._redis.info("server", **route)).get("run_id") for route in routes}

    async def _wait(self, key: str, *commands: Sequence[Any]) -> list[Any]:
        # WAIT covers the writes of its own connection, and all before them. The SET makes one, if there was none.
        route, wanted = _route(self._redis, key), self.wanted
        pipeline = self._redis.pipeline(transaction=False)
        for command in (*commands, ("EVAL", _ONE_COMMAND, 1, f"{key}:wait", "SET", "", "PX", REPLICA_TIMEOUT_MS)):
            pipeline.execute_command(*command, **route)
        if wanted:
            pipeline.execute_command("WAIT", wanted, REPLICA_TIMEOUT_MS, **route)
        replies = await pipeline.execute()
        holding = replies[-1] if wanted else 0
        if holding < wanted or route != _route(self._redis, key):
            raise NotReplicatedError(f"{holding} of {wanted} Redis replicas confirmed the write.")
        return list(replies[: len(commands)])


def load_script(redis: Redis, beside: str, name: str, replicas: RedisReplicas | None = None) -> Script:
    """The Lua file `name` in the folder of the module whose `__file__` is `beside`. `replicas` confirm each run."""
    source = _EVEN_IF_FULL + Path(beside).with_name(name).read_text(encoding="utf-8")
    unconfirmed = redis.register_script(source)
    if not replicas:
        return unconfirmed
    return lambda keys, values: replicas.run(source, keys, values) if replicas.wanted else unconfirmed(keys, values)


async def server_time(redis: Redis) -> float:
    """The one clock that replicas agree on."""
    seconds, microseconds = await redis.time()
    return float(seconds + microseconds / 1e6)


def _route(redis: Redis, key: str) -> dict[str, Any]:
    return {"target_nodes": redis.get_node_from_key(key)} if isinstance(redis, RedisCluster) else {}


def primaries(redis: Redis) -> list[dict[str, Any]]:
    """For each primary, the options that send a command to it."""
    return [{"target_nodes": node} for node in redis.get_primaries()] if isinstance(redis, RedisCluster) else [{}]


def _primary_of(redis: Redis, key: str) -> str:
    return getattr(_route(redis, key).get("target_nodes"), "name", "")


def _key_on_each_primary(redis: Redis) -> dict[str, str]:
    keys: dict[str, str] = {}
    count = len(primaries(redis))
    for key in (f"reach:{{{number}}}" for number in range(10_000)):
        keys.setdefault(_primary_of(redis, key), key)
        if len(keys) == count:
            break
    return keys
