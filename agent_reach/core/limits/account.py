"""A sidecar's leases: what calls take from them, and what to ask for next. No I/O: the time is passed in.

A lease is spent only before its expiry, which is counted from when it was asked for. The control plane counts it from
when it was granted, which is later, so a slow reply can only shorten its use. Whatever is not settled stays taken, so a
crash can under-use a limit but never exceed it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent_reach.core.limits.rules import Limit, Need

MAX_LIFE = 1.0  # seconds; short, so that an idle sidecar soon gives back what a busy one needs
MAX_STRETCHED_LIFE = 20.0  # while the control plane is too slow for that
FORGET_AFTER = 5.0
_USABLE_LIFE = 0.9  # the rest is for the request to travel to the upstream


def life_of(limit: Limit) -> float:
    return min(MAX_LIFE, limit.window / 60) if limit.kind == "rate" else MAX_LIFE


@dataclass(slots=True)
class Lease:
    id: str
    size: int
    expires: float
    used: int = 0
    under: int = 0  # the size of the limit that it was granted under


class Refusal(NamedTuple):
    limit: Limit
    wait: float  # seconds until the limit allows the call: zero if it never will
    is_next: bool  # the next permits are kept for this agent


class Ask(NamedTuple):
    """One request, for a lease on all of `needs` or on none."""

    caller: int  # the position of the waiting call in whose name it is made
    needs: list[Need]
    calls: int
    life: float


@dataclass(slots=True)
class Account:
    """A sidecar's share of one limit."""

    key: str
    lease: Lease | None = None
    demand: int = 0  # what the next lease should hold
    touched: float = 0.0
    is_next: bool = False  # as of the last refusal
    _refused: tuple[int, int] = (0, 0)  # the limit's size, and the amount that it refused
    _ask_again: float = 0.0
    _fits_at: float | None = None

    def covers(self, amount: int, now: float, limit: float = math.inf) -> bool:
        """A lease under a higher limit does not serve a call whose caller has lowered it."""
        lease = self.lease
        return lease is not None and lease.used + amount <= lease.size and now < lease.expires and lease.under <= limit

    def spend(self, amount: int) -> Lease:
        assert self.lease is not None
        self.lease.used += amount
        return self.lease

    def open(self, lease_id: str, size: int, asked_at: float, life: float, under: int = 0) -> None:
        self.lease = Lease(lease_id, size, asked_at + life * _USABLE_LIFE, under=under)
        self.touched = asked_at
        self._ask_again = 0.0

    def is_finished(self, now: float) -> bool:
        return self.lease is not None and not self.covers(1, now)

    def close(self, now: float) -> Lease | None:
        """Ends the lease. One that ran out early doubles the demand, and any other sets it to what was used."""
        lease, self.lease = self.lease, None
        if lease:
            self.demand = lease.used * 2 if now < lease.expires else lease.used
        return lease

    def refuse(self, limit: Limit, amount: int, now: float, wait: float) -> None:
        """Remembers a refusal, but briefly, since another sidecar may give back what it holds."""
        self._refused = limit.size, amount
        self._fits_at = now + wait if wait else None
        self._ask_again = now + min(wait or MAX_LIFE, life_of(limit) / 10)
        self.touched, self.demand = now, 0

    def known_wait(self, limit: Limit, amount: int, now: float) -> float | None:
        """If a recent refusal still holds for this amount, the time until it fits: zero if it never will."""
        size, refused = self._refused
        if now >= self._ask_again or limit.size != size or amount < refused:
            return None
        return self._fits_at - now if self._fits_at else 0.0


class Accounts:
    """Leases are asked for in rounds, each for all the calls that wait.

    A round renews every lease that could not serve those calls when its answer comes. So a call that needs several
    does not get each only once another has lapsed.
    """

    def __init__(self) -> None:
        self.by_key: dict[str, Account] = {}
        self.ended: list[tuple[str, Lease]] = []  # with their keys, for the owner to settle and remove
        self._lag = self._lag_before = 0.0

    def take(self, needs: Sequence[Need], now: float) -> list[Lease] | None:
        """Spends from the leases in hand. None, with nothing spent, if they do not cover every need."""
        accounts = self.by_key
        for limit, key, amount in needs:
            if key not in accounts or not accounts[key].covers(amount, now, limit.size):
                return None
        return [accounts[key].spend(amount) for _, key, amount in needs]

    def refusal(self, needs: Sequence[Need], now: float) -> Refusal | None:
        """A recent refusal that still holds for one of the needs. One that the call cannot outwait comes first."""
        known = [
            Refusal(limit, wait, account.is_next)
            for limit, key, amount in needs
            if (account := self.by_key.get(key)) and (wait := account.known_wait(limit, amount, now)) is not None
        ]
        return min(known, key=lambda refusal: refusal.is_next, default=None)

    def plan(self, waiting: Sequence[Sequence[Need]], now: float) -> list[Ask]:
        """The requests to make for the needs of the waiting calls. The leases that they replace are ended."""
        calls, amounts = Counter[str](), Counter[str]()
        for needs in waiting:
            for _, key, amount in needs:
                calls[key] += 1
                amounts[key] += amount
        asks = []
        for caller, needs in enumerate(waiting):
            # A request is for one number of calls, so a limit that many share goes apart from a run's own.
            by_calls = defaultdict(list)
            for need in needs:
                if count := calls.pop(need.key, 0):
                    account = self.by_key.setdefault(need.key, Account(need.key))
                    account.touched = now
                    if not account.covers(amounts[need.key], now + self._lag, need.limit.size):
                        self._close(account, now)
                        by_calls[count].append(need)
            asks += [Ask(caller, group, count, self._life(group)) for count, group in by_calls.items()]
        return asks

    def open(self, needs: Sequence[Need], lease_id: str, sizes: Sequence[int], asked_at: float, life: float) -> None:
        life = life or min(life_of(need.limit) for need in needs)
        for need, size in zip(needs, sizes, strict=True):
            self._account(need).open(lease_id, size, asked_at, life, need.limit.size)

    def refuse(self, need: Need, now: float, wait: float, *, is_next: bool = False) -> None:
        account = self._account(need)
        account.refuse(need.limit, need.amount, now, wait)
        account.is_next = is_next

    def round_took(self, seconds: float) -> None:
        """Notes a round's time, from its request until the last waiting call had its turn at the leases."""
        self._lag_before, self._lag = self._lag, seconds

    def give_back(self, needs: Sequence[Need], now: float) -> None:
        """Ends the leases of a call that waited and was refused, because other sidecars may need their permits."""
        for need in needs:
            account = self._account(need)
            if account.lease and account.lease.size - account.lease.used > account.demand:
                self._close(account, now)

    def sweep(self, now: float) -> None:
        for key, account in list(self.by_key.items()):
            if account.is_finished(now):
                self._close(account, now)
            elif not account.lease and now - account.touched > FORGET_AFTER:
                del self.by_key[key]

    def close(self, now: float) -> None:
        for account in self.by_key.values():
            self._close(account, now)

    def _account(self, need: Need) -> Account:
        return self.by_key.setdefault(need.key, Account(need.key))

    def _close(self, account: Account, now: float) -> None:
        if lease := account.close(now):
            self.ended.append((account.key, lease))

    def _life(self, needs: Sequence[Need]) -> float:
        """A lease must outlast a round. A long one withholds permits from others, so one stall does not lengthen it."""
        usual = min(life_of(need.limit) for need in needs)
        stretched = min(2 * min(self._lag, self._lag_before), MAX_STRETCHED_LIFE)
        return max(usual, min(2 * self._lag, MAX_LIFE), stretched)
