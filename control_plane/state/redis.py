"""Scripts, and the server's clock.

Keys are `reach:{tag}:...`. The keys of one script share a tag, and are all passed in KEYS. A write whose reply was lost
may have run, so each script carries an id that makes repeating it harmless.

Redis refuses none of our writes for lack of memory. What agents add is admitted by `core.memory`, well before Redis is
full, and the rest is small and must go on: pauses, revocations, notices, settlements and the work that frees memory.
"""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import OutOfMemoryError, RedisError

SOCKET_TIMEOUT = 5.0  # a blocking read must ask for less
REPLICA_PATIENCE_MS = 1000

# A full Redis lets a script run to its end once it has made a write that needs no memory. This one changes nothing.
# Unlike the flag `allow-oom`, it also runs on the in-memory store of `reach dev`.
_EVEN_IF_FULL = "redis.call('PEXPIREAT', KEYS[1], 1, 'GT') "
_ONE_COMMAND = _EVEN_IF_FULL + "return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"

Script: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Awaitable[Any]]  # takes keys and arguments


class NotReplicatedError(RedisError):
    """The primary has the write, and a failover could still lose it."""


class NoRoomError(RedisError):
    """Nothing was written, because a share of Redis's memory is used up. The message is for the caller."""


class EvenIfFull:
    """For a client: sends again, in a script, a command on one key that Redis refused for lack of memory."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        execute = super().execute_command  # type: ignore[misc]
        try:
            return await execute(*args, **options)
        except OutOfMemoryError:
            return await execute("EVAL", _ONE_COMMAND, 1, args[1], args[0], *args[2:])


def load_script(redis: Redis, beside: str, name: str, replicas: int = 0) -> Script:
    """The Lua file `name` in the folder of the module whose `__file__` is `beside`.

    It returns only once `replicas` replicas hold what it wrote and what it read.
    """
    source = _EVEN_IF_FULL + Path(beside).with_name(name).read_text(encoding="utf-8")
    if not replicas:
        return redis.register_script(source)

    async def run_and_wait(keys: Sequence[Any], arguments: Sequence[Any]) -> Any:
        # WAIT covers the writes of its own connection only. The SET makes one, in case the script only read.
        route = _route(redis, keys[0])
        pipeline = redis.pipeline(transaction=False)
        pipeline.execute_command("EVAL", source, len(keys), *keys, *arguments, **route)
        pipeline.execute_command(
            "EVAL", _ONE_COMMAND, 1, f"{keys[0]}:wait", "SET", "", "PX", REPLICA_PATIENCE_MS, **route
        )
        pipeline.execute_command("WAIT", replicas, REPLICA_PATIENCE_MS, **route)
        result, _, holding = await pipeline.execute()
        if holding < replicas or route != _route(redis, keys[0]):
            raise NotReplicatedError(f"{holding} of {replicas} replicas confirmed the write")
        return result

    return run_and_wait


async def server_time(redis: Redis) -> float:
    """The one clock that replicas agree on."""
    seconds, microseconds = await redis.time()
    return float(seconds + microseconds / 1e6)


def _route(redis: Redis, key: str) -> dict[str, Any]:
    return {"target_nodes": redis.get_node_from_key(key)} if isinstance(redis, RedisCluster) else {}
