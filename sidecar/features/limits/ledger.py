"""Takes what a call needs from leases, and renews and settles them with the control plane.

- A call takes from all of its limits in one step, with no `await` between checking and spending, or from none.
- One round of requests is under way at a time, for all the calls that wait. So a crowd makes rounds larger and not
  more numerous, and a settlement never overtakes its lease.
"""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure, unavailable
from agent_reach.core.limits.account import Accounts, Ask, Lease, Refusal
from agent_reach.core.limits.rules import Need
from agent_reach.v1 import limits_pb2 as pb
from agent_reach.v1.limits_pb2_grpc import LimitsStub
from sidecar.link.link import Link
from sidecar.pipeline.call import Call

T = TypeVar("T")

SWEEP_INTERVAL = 0.1
MAX_SETTLEMENTS = 10_000  # held while the control plane is away; any more stay reserved until their period ends
MAX_RENEWALS = 200  # for one call
REQUESTS_IN_MESSAGE = 500
LONGEST_WAIT_FOR_SHARE = 0.5  # of the time that the call has left
_CATALOG_PAUSE = 0.02  # the replica's catalog and ours differ for a moment, or a request came twice


class _Waiter(NamedTuple):
    needs: Sequence[Need]
    call: Call
    verdict: asyncio.Future[Refusal | Failure | None]  # None sends it to look at the leases again


class _Reservation(NamedTuple):
    request: pb.LeaseRequest
    reply: asyncio.Future[pb.LeaseReply | Failure]


class Ledger:
    def __init__(self, link: Link, background: Background) -> None:
        self._link = link
        self._stub = LimitsStub(link.channel)
        self._accounts = Accounts()
        self._waiters: list[_Waiter] = []
        self._reservations: list[_Reservation] = []
        self._settlements: list[pb.Settlement] = []
        self._lease_ids = (f"{prefix}-{n:x}" for prefix in [secrets.token_hex(6)] for n in itertools.count())
        self._in_use, self._round_due = asyncio.Event(), asyncio.Event()
        background.repeat(self._sweep)
        background.repeat(self._round)

    def take(self, needs: Sequence[Need]) -> list[Lease] | None:
        """Spends from the leases in hand. None, with nothing spent, if they do not cover every need."""
        return self._accounts.take(needs, time.monotonic())

    async def acquire(self, needs: Sequence[Need], call: Call) -> list[Lease]:
        """Like `take`, but leases what is lacking. Raises `Failure` if a limit has no room."""
        latest = time.monotonic() + call.remaining * LONGEST_WAIT_FOR_SHARE
        for _ in range(MAX_RENEWALS):
            if (leases := self.take(needs)) is not None:
                return leases
            if refusal := self._accounts.refusal(needs, time.monotonic()) or await self._wait_for_round(needs, call):
                if not (refusal.is_next and time.monotonic() + refusal.wait < latest):
                    raise refusal.limit.refusal(refusal.wait)
                await asyncio.sleep(refusal.wait)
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
        wants = [pb.Want(key=need.key, amount=need.amount) for need in needs]
        request = pb.LeaseRequest(
            lease_id=lease_id,
            wants=wants,
            capability=call.request.capability,
            run_id=call.request.run_id,
            context=call.request.context,
        )
        for _ in range(MAX_RENEWALS):
            self._reservations.append(reservation := _Reservation(request, asyncio.Future()))
            self._round_due.set()
            reply = await reservation.reply
            if isinstance(reply, Failure):
                raise unavailable(reply.message)
            if reply.granted:
                return
            if reply.no_room:
                raise unavailable(reply.no_room)
            if refused := next((need for need in needs if need.key == reply.refused_key), None):
                raise refused.limit.refusal(reply.retry_after_ms / 1000)
            await asyncio.sleep(_CATALOG_PAUSE)
            assert call.plan is not None
            call.plan.standing.check()
        raise unavailable("The control plane is not granting this call's quotas.")

    def release(self, lease_id: str, needs: Sequence[Need], *, used: bool, tried: bool = False) -> None:
        """A call that was only `tried` counts as a use, and toward no sum."""
        self._settlements += [
            pb.Settlement(key=key, lease_id=lease_id, used=amount * (used or (tried and limit.counts_uses)))
            for limit, key, amount in needs
        ]
        self._in_use.set()

    async def close(self) -> None:
        self._accounts.close(time.monotonic())
        with contextlib.suppress(Failure):
            await self._send([])

    async def _wait_for_round(self, needs: Sequence[Need], call: Call) -> Refusal | None:
        self._waiters.append(waiter := _Waiter(needs, call, asyncio.Future()))
        self._round_due.set()
        verdict = await waiter.verdict
        if isinstance(verdict, Failure):
            raise unavailable(verdict.message)
        return verdict

    async def _sweep(self) -> None:
        if not (self._accounts.by_key or self._settlements):
            self._in_use.clear()
            await self._in_use.wait()
        await asyncio.sleep(SWEEP_INTERVAL)
        self._accounts.sweep(time.monotonic())
        if self._accounts.ended or self._settlements:
            self._round_due.set()

    async def _round(self) -> None:
        await self._round_due.wait()
        self._round_due.clear()
        waiters = [waiter for waiter in self._waiters if not waiter.verdict.done()]
        reservations = [reservation for reservation in self._reservations if not reservation.reply.done()]
        self._waiters, self._reservations = [], []
        asked_at = time.monotonic()
        asks = self._accounts.plan([waiter.needs for waiter in waiters], asked_at)
        requests = [self._request(ask, waiters[ask.caller].call) for ask in asks]
        try:
            replies = await self._send([*requests, *(reservation.request for reservation in reservations)])
        except Failure as failure:
            self._disown(requests)
            for waiter in waiters:
                _acknowledge(waiter.verdict, failure)
            for reservation in reservations:
                _acknowledge(reservation.reply, failure)
            return
        finally:
            self._in_use.set()
        for reservation, reply in zip(reservations, replies[len(requests) :], strict=True):
            _acknowledge(reservation.reply, reply)
        if waiters:
            await self._serve(waiters, list(zip(asks, requests, replies, strict=False)), asked_at)

    async def _serve(
        self, waiters: list[_Waiter], answers: list[tuple[Ask, pb.LeaseRequest, pb.LeaseReply]], asked_at: float
    ) -> None:
        accounts, now = self._accounts, time.monotonic()
        unanswered = []
        for ask, request, reply in answers:
            if reply.granted:
                accounts.open(ask.needs, request.lease_id, reply.granted, asked_at, reply.life_ms / 1000)
            elif need := next((need for need in ask.needs if need.key == reply.refused_key), None):
                accounts.refuse(need, now, reply.retry_after_ms / 1000, is_next=reply.is_next)
            elif reply.no_room:
                _acknowledge(waiters[ask.caller].verdict, unavailable(reply.no_room))
            else:
                unanswered.append(request)
        refused = []
        for needs, _, verdict in waiters:
            # Judged here, since a busy sidecar would have forgotten a refusal by the time that the call woke.
            if refusal := accounts.refusal(needs, now):
                refused.append(needs)
            _acknowledge(verdict, refusal)
        await asyncio.sleep(0)  # the calls take from the leases before the next round can end them
        now = time.monotonic()
        if answers:
            accounts.round_took(now - asked_at)
        for needs in refused:
            accounts.give_back(needs, now)
        if accounts.ended:
            self._round_due.set()
        if unanswered:
            self._disown(unanswered)
            await asyncio.sleep(_CATALOG_PAUSE)

    def _request(self, ask: Ask, call: Call) -> pb.LeaseRequest:
        accounts = self._accounts.by_key
        return pb.LeaseRequest(
            lease_id=next(self._lease_ids),
            wants=[
                pb.Want(
                    key=key, amount=amount, demand=accounts[key].demand, at_most=limit.size if limit.by_run else None
                )
                for limit, key, amount in ask.needs
            ],
            calls=ask.calls,
            capability=call.request.capability,
            run_id=call.request.run_id,
            context=call.request.context,
            life_ms=int(ask.life * 1000),
        )

    def _disown(self, requests: list[pb.LeaseRequest]) -> None:
        """Gives back leases that may have been granted although no grant arrived."""
        self._settlements += [
            pb.Settlement(key=want.key, lease_id=request.lease_id) for request in requests for want in request.wants
        ]

    async def _send(self, requests: list[pb.LeaseRequest]) -> list[pb.LeaseReply]:
        """Sends the requests after every settlement that is due, and returns a reply for each."""
        ended, self._accounts.ended = self._accounts.ended, []
        settlements, self._settlements = self._settlements, []
        settlements += [pb.Settlement(key=key, lease_id=lease.id, used=lease.used) for key, lease in ended]
        replies: list[pb.LeaseReply] = []
        try:
            while settlements or len(replies) < len(requests):
                part = requests[len(replies) : len(replies) + REQUESTS_IN_MESSAGE]
                message = pb.LeaseRequest(settlements=settlements, others=part[1:])
                if part:
                    message.MergeFrom(part[0])
                reply = await self._link.retry(self._stub.Lease, message)
                settlements = []
                replies += [reply, *reply.others, *[pb.LeaseReply()] * len(part)][: len(part)]
        finally:
            if settlements:
                self._settlements = [*settlements, *self._settlements][:MAX_SETTLEMENTS]
        return replies


def _acknowledge(future: asyncio.Future[T], answer: T) -> None:
    if not future.done():  # or its call has stopped waiting
        future.set_result(answer)
