"""What each account holds, in Redis.

An entry is a key, with the size that Redis gives for it. It is measured after it is written, and again when it is due:
at its expiry, or soon if it has none. So the ledger corrects itself, and no script has to keep it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from redis.asyncio import Redis

from control_plane.features.memory.shares import Account
from control_plane.state.redis import load_script, primaries, server_time

T = TypeVar("T")

LARGE_OUTCOME = 2048  # bytes. A claim with a larger outcome is charged to `outcomes`, until the outcome is evicted.
ENTRY_BYTES = 160  # what the ledger takes for an entry, besides two copies of its name
RECHECK_MS = 60_000
PAGE = 1000

_PREFIX = "reach:{memory}:"
_TOTALS, _ACCOUNTS, _BACKLOG = (_PREFIX + name for name in ("totals", "accounts", "backlog"))


class Charge(NamedTuple):
    size: int  # zero removes the entry
    life_ms: int = 0


_NOTHING = Charge(0)


class Ledger:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._measure = load_script(redis, __file__, "measure.lua")
        self._enter = load_script(redis, __file__, "enter.lua")

    async def measure(self, account: Account, keys: Iterable[str]) -> None:
        by_tag: dict[str, list[str]] = defaultdict(list)
        for key in keys:
            by_tag[key.partition("}")[0]].append(key)
        plain: dict[str, Charge] = {}
        large: dict[str, Charge] = {}
        for page in chain.from_iterable(map(_pages, by_tag.values())):
            reply = await self._measure(page, [LARGE_OUTCOME])
            for key, size, life_ms, is_large in zip(page, reply[::3], reply[1::3], reply[2::3], strict=True):
                charge = Charge(size, life_ms + 1 if life_ms >= 0 else RECHECK_MS) if size else _NOTHING
                plain[key], large[key] = (_NOTHING, charge) if is_large else (charge, _NOTHING)
        if account.kind in ("records", "outcomes"):
            await self.enter(account._replace(kind="outcomes"), large)
            account = account._replace(kind="records")
        await self.enter(account, plain)

    async def enter(self, account: Account, charges: Mapping[str, Charge]) -> None:
        """Sets the sizes of entries. An entry whose name is not a Redis key lapses when it is due."""
        for names in _pages(charges):
            removed = [name for name in names if not charges[name].size]
            arguments: list[Any] = [_name(account), len(removed), *removed]
            for name in names:
                size, life_ms = charges[name]
                if size:
                    arguments += (name, size + ENTRY_BYTES + 2 * len(name), life_ms)
            await self._enter([_TOTALS, _ACCOUNTS, *_keys(account)], arguments)

    async def due(self) -> dict[Account, list[str]]:
        """Some of the entries that should be measured again."""
        now, found = await server_time(self._redis) * 1000, {}
        names: Any = await self._redis.zrangebyscore(_ACCOUNTS, "-inf", now, 0, PAGE)
        for account in map(_account, names):
            keys: Any = await self._redis.zrangebyscore(_keys(account)[1], "-inf", now, 0, 10 * PAGE)
            found[account] = [key.decode() for key in keys]
        return found

    async def oldest(self, account: Account, size: int) -> list[str]:
        """The keys that expire first, until they take up `size` or fill a page."""
        sizes, due = _keys(account)
        keys: Any = await self._redis.zrange(due, 0, PAGE - 1)
        found: list[str] = []
        for key, its_size in zip(keys, await self._redis.hmget(sizes, keys) if keys else (), strict=True):
            if size <= 0:
                break
            found.append(key.decode())
            size -= int(its_size or 0)
        return found

    async def add_backlog(self, agent: str, size: int) -> None:
        await self._redis.hincrby(_BACKLOG, agent, size)

    async def clear_backlog(self) -> None:
        await self._redis.delete(_BACKLOG)

    async def totals(self) -> Counter[Account]:
        totals: Any = await self._redis.hgetall(_TOTALS)
        backlog: Any = await self._redis.hgetall(_BACKLOG)
        held = Counter({_account(name): int(size) for name, size in totals.items()})
        return held + Counter({Account("records", agent.decode()): int(size) for agent, size in backlog.items()})


def _name(account: Account) -> str:
    return f"{account.kind}:{account.owner}"


def _account(name: bytes) -> Account:
    parts: Any = name.decode().split(":", 1)
    return Account(*parts)


def _keys(account: Account) -> tuple[str, str]:
    return f"{_PREFIX}sizes:{_name(account)}", f"{_PREFIX}due:{_name(account)}"


def _pages(items: Collection[T]) -> list[list[T]]:
    listed = list(items)
    return [listed[start : start + PAGE] for start in range(0, len(listed), PAGE)]


async def memory_of(redis: Redis, size: int | None = None) -> tuple[int, int]:
    """Redis's size and what it uses, in bytes. Each is zero if Redis does not say.

    With no `size` and no `maxmemory`, the size is half of its machine's memory, since a rewrite of its log can double
    what it takes. A Cluster counts as its smallest node, as full as its fullest, because all claims are on one.
    """
    nodes = [
        (
            min(filter(None, (size, info.get("maxmemory"))), default=info.get("total_system_memory", 0) // 2),
            info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0),
        )
        for info in await _infos(redis, "memory")
    ]
    if not (smallest := min((its_size for its_size, _ in nodes), default=0)):
        return 0, max((used for _, used in nodes), default=0)
    return smallest, max(used * smallest // its_size for its_size, used in nodes)


async def _infos(redis: Redis, section: str) -> list[dict[str, Any]]:
    """Each primary's INFO, because hosted services turn CONFIG off."""
    return [await redis.info(section, **route) for route in primaries(redis)]
