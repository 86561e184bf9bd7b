"""Admits writes to Redis by their account's share, and charges them to it.

- A write is checked against the last `update`'s shares, and what this replica has admitted since. That costs no
  round trip. A burst brings the next update forward, so the shares are never far behind.
- Work that is under way is admitted past the share, within an overdraft, so that what was begun can end.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import wait_for_event
from control_plane.features.memory.ledger import ENTRY_BYTES, Charge, Ledger, memory_of
from control_plane.features.memory.shares import EVICTABLE, Account, Demand, Kind, Overdrafts, Shares
from control_plane.state.redis import NoRoomError

ASSUMED_SIZE = 512 * 2**20  # for a Redis that does not report its size
MEMBER_BYTES = 128  # what Redis takes for a member of a hash or a sorted set, beside its content
BURST = 0.005  # admitting this part of Redis's memory brings the next update forward
INTERVAL, SHORTEST_INTERVAL = 1.0, 0.02  # between updates: usually, and during a burst
ACCOUNTS_AT_A_TIME = 32
EVICT_ABOVE = 0.75  # the part of a share past which data is evicted, to leave room for what arrives meanwhile

_ADVICE = "`reach inbox` tells the operator more."


class Memory:
    def __init__(self, redis: Redis, size: int = 0) -> None:
        self.shares = Shares(size or ASSUMED_SIZE, 0, {}, Demand())
        self.burst = asyncio.Event()
        # An evictor is given an account and the bytes to free, and charges the keys that it changed. Records have none.
        self.evictors: dict[Kind, Callable[[Account, int], Awaitable[None]]] = {}
        self.ledger = Ledger(redis)
        self._redis, self._size = redis, size
        self._demand, self._updating = Demand(), asyncio.Lock()
        self._overdrafts = Overdrafts()
        self._overdrafts.update(self.shares)
        self._admitted = Counter[Account]()  # bytes that the shares do not show yet
        self._since_update = 0
        self._written: dict[Account, set[str]] = defaultdict(set)
        self._estimates: dict[Account, dict[str, Charge]] = defaultdict(dict)
        self._backlog = Counter[Account]()

    @asynccontextmanager
    async def reserving(
        self, agent: str, size: int, key: str, *more_keys: str, under_way: bool = False
    ) -> AsyncIterator[None]:
        """Admits and charges a write of about `size` bytes to the agent's records.

        If `key` exists, the write counts as work that is under way. Raises `NoRoomError` before the write.
        """
        await self.admit_to(agent, size, () if under_way else (key,))
        try:
            yield
        finally:
            self.charge(Account("records", agent), key, *more_keys)

    @asynccontextmanager
    async def reserving_evictable(self, account: Account, size: int, *keys: str) -> AsyncIterator[None]:
        """Like `reserving`, for an account in which older data makes room."""
        if not await self.make_room(account, size):
            raise self.refusal()
        try:
            yield
        finally:
            self.charge(account, *keys)

    async def make_room(self, account: Account, size: int) -> bool:
        """Like `take`, for an evictable account. It waits for an eviction, unless `size` would hardly fit even then."""
        if self.take(account, size):
            return True
        if self.shares.is_full or size > self.shares.of(account) * EVICT_ABOVE:
            return False
        async with self._updating:
            await self._refresh()
            if (surplus := size - self.shares.left(account)) > 0:
                await self.evictors[account.kind](account, surplus)
                await self._refresh()
            return self.take(account, size)

    async def admit_to(self, agent: str, size: int, keys: Collection[str]) -> None:
        """Like `admit`. The work is under way if all of `keys` exist, which is only asked when there is no room."""
        size += ENTRY_BYTES
        if not self.take(Account("records", agent), size):
            self.admit(agent, size, under_way=not keys or await self._redis.exists(*keys) == len(keys))

    def admit(self, agent: str, size: int, *, under_way: bool = False) -> None:
        """Raises `NoRoomError` unless the agent's records may grow by `size`."""
        account = Account("records", agent)
        if not self.take(account, size, self._overdrafts.left(agent) if under_way else 0):
            raise self.refusal()

    def take(self, account: Account, size: int, overdraft: int = 0) -> bool:
        """Whether the account has room for `size` more, which then counts against it."""
        if self._admitted[account] + size > max(0, self.shares.left(account)) + overdraft:
            return False
        self.expect(account, size)
        return True

    def expect(self, account: Account, size: int) -> None:
        self._admitted[account] += size
        self._since_update += size
        if self._since_update > self.shares.size * BURST:
            self.burst.set()

    def refusal(self) -> NoRoomError:
        if self.shares.is_full:
            return NoRoomError(f"The control plane's Redis is full. {_ADVICE}")
        return NoRoomError(f"This agent has used up its share of the control plane's Redis. {_ADVICE}")

    def charge(self, account: Account, *keys: str) -> None:
        """Call after writing or deleting keys that hold only this account's data."""
        self._written[account].update(keys)

    def estimate(self, agent: str, name: str, size: int, seconds: float = 0) -> None:
        """Charges the agent's records for its member of a key that others share. A size of zero ends the charge."""
        self._estimates[Account("records", agent)][f"reach:{{memory}}:member:{name}"] = Charge(
            size, int(seconds * 1000)
        )

    def add_backlog(self, agent: str, size: int) -> None:
        """Charges the agent's records for audit records that wait in Redis, until the ledger's backlog is cleared."""
        self._backlog[Account("records", agent)] += size

    async def update_when_due(self, demand: Callable[[], Demand]) -> None:
        """Waits for a burst or for the interval, and updates once."""
        await asyncio.sleep(SHORTEST_INTERVAL)
        await wait_for_event(self.burst, INTERVAL)
        with suppress(RedisError):  # the bus reports that Redis is away
            await self.update(demand())

    async def update(self, demand: Demand) -> None:
        """Brings the ledger and the shares up to date, and evicts what has no room."""
        self._demand = demand
        async with self._updating:
            await self._refresh()
            for account, held in self.shares.held.items():
                allowed = self.shares.of(account) * (EVICT_ABOVE if account.kind in EVICTABLE else 1)
                if account.kind in self.evictors and held > allowed:
                    await self.evictors[account.kind](account, held - int(allowed))
                    if account.kind in EVICTABLE:
                        self.burst.set()  # an eviction frees a page at most

    async def flush(self) -> None:
        """Enters what has been written in the ledger."""
        accounts = list({*self._written, *self._estimates, *self._backlog})
        for start in range(0, len(accounts), ACCOUNTS_AT_A_TIME):
            await asyncio.gather(*map(self._flush, accounts[start : start + ACCOUNTS_AT_A_TIME]))

    async def _flush(self, account: Account) -> None:
        keys = self._written.pop(account, set())
        try:
            await self.ledger.measure(account, keys)
        except BaseException:
            self._written[account] |= keys
            raise
        await self.ledger.enter(account, self._estimates.pop(account, {}))
        if backlog := self._backlog.pop(account, 0):
            await self.ledger.add_backlog(account.owner, backlog)

    async def _refresh(self) -> None:
        for account, keys in (await self.ledger.due()).items():
            self.charge(account, *keys)
        admitted, self._since_update = self._admitted.copy(), 0
        await self.flush()
        held = await self.ledger.totals()
        size, in_use = await memory_of(self._redis, self._size)
        self.shares = Shares(size or ASSUMED_SIZE, in_use or held.total(), held, self._demand)
        self._overdrafts.update(self.shares)
        self._admitted -= admitted
