"""Takes what a call needs from leases, and renews and settles them with the control plane.

A call takes from all of its limits in one step, with no `await` between checking and spending, or from none. Calls
that are short of the same limit share one request.
"""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from agent_reach.failure import Failure, unavailable
from agent_reach.hosting.background import Background
from agent_reach.limits.account import MAX_LIFE, Account, Lease, life_of
from agent_reach.limits.rules import Limit
from agent_reach.v1 import limits_pb2 as pb
from agent_reach.v1.limits_pb2_grpc import LimitsStub
from sidecar.link.link import Link
from sidecar.pipeline.call import Call

SWEEP_INTERVAL = 0.1
FORGET_AFTER = 5.0
MAX_SETTLEMENTS = 10_000  # held while the control plane is away; any more stay reserved until their period ends
MAX_RENEWALS = 200  # for one call


class Need(NamedTuple):
    limit: Limit
    key: str
    amount: int


class Ledger:
    def __init__(self, link: Link, background: Background) -> None:
        self._link, self._background = link, background
        self._stub = LimitsStub(link.channel)
        self._accounts: dict[str, Account] = {}
        self._renewals: dict[str, asyncio.Task[Failure | None]] = {}
        self._settlements: list[pb.Settlement] = []
        self._lease_ids = (f"{prefix}-{n:x}" for prefix in [secrets.token_hex(6)] for n in itertools.count())
        self._slowest_life = 0.0  # set while the control plane takes longer to answer than a lease would live
        self._in_use = asyncio.Event()
        background.repeat(self._sweep)

    def take(self, needs: Sequence[Need]) -> list[Lease] | None:
        """Spends from the leases in hand. None, with nothing spent, if they do not cover every need."""
        now, accounts = time.monotonic(), self._accounts
        for _, key, amount in needs:
            if key not in accounts or not accounts[key].covers(amount, now):
                return None
        return [accounts[key].spend(amount) for _, key, amount in needs]

    async def acquire(self, needs: Sequence[Need], call: Call) -> list[Lease]:
        """Like `take`, but leases what is lacking. Raises `Failure` if a limit has no room."""
        for _ in range(MAX_RENEWALS):
            if (leases := self.take(needs)) is not None:
                return leases
            short = self._short(needs)
            renewal = next((self._renewals[need.key] for need, _ in short if need.key in self._renewals), None)
            if renewal is None:
                renewal = self._background.spawn(self._renew(short, call))
                self._renewals |= dict.fromkeys((need.key for need, _ in short), renewal)
            for _, account in short:
                account.waiting += 1
            try:
                if failure := await asyncio.shield(renewal):
                    raise unavailable(failure.message)
            finally:
                for _, account in short:
                    account.waiting -= 1
        raise unavailable("The control plane is not granting this call's limits.")

    async def spent(self, capabilities: Iterable[str], call: Call) -> Mapping[str, int]:
        """Of the agent's budgets and these capabilities' quotas, by key. Raises `Failure` if that cannot be learnt."""
        request = pb.GetSpentRequest(
            capabilities=capabilities, run_id=call.request.run_id, context=call.request.context
        )
        return (await self._link.call(self._stub.GetSpent, request, call.remaining / 2)).micros

    def new_lease_id(self) -> str:
        return next(self._lease_ids)

    async def reserve(self, lease_id: str, needs: Sequence[Need], call: Call) -> None:
        """Leases exactly what one call needs, however long it takes. `release` must follow, even if this fails."""
        for _ in range(MAX_RENEWALS):
            wants = [pb.Want(key=need.key, amount=need.amount) for need in needs]
            reply = await self._send(
                pb.LeaseRequest(
                    lease_id=lease_id, wants=wants, capability=call.request.capability, context=call.request.context
                )
            )
            if reply.granted:
                return
            if refused := next((need for need in needs if need.key == reply.refused_key), None):
                raise refused.limit.refusal(reply.retry_after_ms / 1000)
            await asyncio.sleep(0.02)  # the replica's catalog and ours differ for a moment
            assert call.plan is not None
            call.plan.standing.check()
        raise unavailable("The control plane is not granting this call's quotas.")

    def release(self, lease_id: str, needs: Sequence[Need], *, used: bool) -> None:
        self._settlements += [pb.Settlement(key=key, lease_id=lease_id, used=amount * used) for _, key, amount in needs]
        self._in_use.set()

    async def close(self) -> None:
        for account in self._accounts.values():
            self._close_lease(account)
        await self._settle()

    def _short(self, needs: Sequence[Need]) -> list[tuple[Need, Account]]:
        now, short = time.monotonic(), []
        for need in needs:
            account = self._accounts.setdefault(need.key, Account(need.key, touched=now))
            self._in_use.set()
            if not account.covers(need.amount, now):
                if (wait := account.known_wait(need.limit, need.amount, now)) is not None:
                    raise need.limit.refusal(wait)
                short.append((need, account))
        return short

    async def _renew(self, short: list[tuple[Need, Account]], call: Call) -> Failure | None:
        for _, account in short:
            self._close_lease(account)
        life = max(min(life_of(need.limit) for need, _ in short), self._slowest_life)
        request = pb.LeaseRequest(
            lease_id=next(self._lease_ids),
            wants=[pb.Want(key=need.key, amount=need.amount, demand=account.demand) for need, account in short],
            calls=min(account.waiting for _, account in short),
            capability=call.request.capability,
            run_id=call.request.run_id,
            context=call.request.context,
            life_ms=int(life * 1000),
        )
        asked_at = time.monotonic()
        try:
            reply = await self._send(request)
            self._accept(short, request, reply, asked_at)
            if not (reply.granted or reply.refused_key):
                # The replica's catalog and ours differ for a moment, or the request came twice.
                self._disown(request)
                await asyncio.sleep(0.02)
        except Failure as failure:
            self._disown(request)
            return failure
        finally:
            for need, _ in short:
                del self._renewals[need.key]
        return None

    def _disown(self, request: pb.LeaseRequest) -> None:
        """Gives back a lease that may have been granted although no grant arrived."""
        self._settlements += [pb.Settlement(key=want.key, lease_id=request.lease_id) for want in request.wants]

    def _accept(
        self, short: list[tuple[Need, Account]], request: pb.LeaseRequest, reply: pb.LeaseReply, asked_at: float
    ) -> None:
        now = time.monotonic()
        self._slowest_life = min(MAX_LIFE, 2 * (now - asked_at))
        for index, (need, account) in enumerate(short):
            if reply.granted:
                account.open(request.lease_id, reply.granted[index], asked_at, request.life_ms / 1000)
            elif need.key == reply.refused_key:
                account.refuse(need.limit, need.amount, now, reply.retry_after_ms / 1000)

    def _close_lease(self, account: Account) -> None:
        if lease := account.close(time.monotonic()):
            self._settlements.append(pb.Settlement(key=account.key, lease_id=lease.id, used=lease.used))

    async def _sweep(self) -> None:
        if not (self._accounts or self._settlements):
            self._in_use.clear()
            await self._in_use.wait()
        await asyncio.sleep(SWEEP_INTERVAL)
        now = time.monotonic()
        for key, account in list(self._accounts.items()):
            if account.is_finished(now):
                self._close_lease(account)
            elif (
                not (account.lease or account.waiting or key in self._renewals) and now - account.touched > FORGET_AFTER
            ):
                del self._accounts[key]
        await self._settle()

    async def _settle(self) -> None:
        if self._settlements:
            with contextlib.suppress(Failure):
                await self._send(pb.LeaseRequest())

    async def _send(self, request: pb.LeaseRequest) -> pb.LeaseReply:
        """Sends the request with every settlement that is due."""
        settlements, self._settlements = self._settlements, []
        request.settlements.extend(settlements)
        try:
            return await self._link.insist(self._stub.Lease, request)
        except BaseException:
            self._settlements = [*settlements, *self._settlements][:MAX_SETTLEMENTS]
            raise
