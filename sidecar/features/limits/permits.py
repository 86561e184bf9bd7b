"""Charges each attempt to its rate limits and budgets. One that is refused, or never leaves, uses nothing.

Counts a call's amount toward its quotas: once, however many attempts it takes, and not if it took no effect.
"""

from collections.abc import Iterator

from agent_reach.common.failure import Effect, Failure
from agent_reach.core.limits.rules import Limit, Need, too_costly
from agent_reach.core.providers import budgets_along
from sidecar.features.limits.ledger import Ledger
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan


class Permits:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        ledger, cost = self._ledger, plan.capability.cost.micros
        if not (plan.limits or cost):
            return inner
        amounts = [(limit, 1 if limit.kind == "rate" else cost) for limit in plan.limits]
        keyed = [(limit, amount) for limit, amount in amounts if limit.by_run or limit.per]
        shared = [Need(limit, limit.stem, amount) for limit, amount in amounts if (limit, amount) not in keyed]

        async def handle(call: Call) -> Result:
            if cost:
                check_cost(call, cost)
            needs = [*shared, *_own_needs(call, keyed)] if keyed else shared
            if cost and call.request.lineage:
                needs = [*needs, *_inherited(call, cost, needs)]
            leases = ledger.take(needs)
            if leases is None:
                try:
                    leases = await ledger.acquire(needs, call)
                except Failure:
                    plan.standing.check()  # a grant that has just gone explains more than the lease that it cost
                    raise
            attempts = len(call.attempts)
            call.cost += cost
            try:
                return await inner(call)
            except Failure:
                if len(call.attempts) == attempts:
                    call.cost -= cost
                    for lease, need in zip(leases, needs, strict=True):
                        lease.used -= need.amount
                raise

        return handle


def _own_needs(call: Call, amounts: list[tuple[Limit, int]]) -> Iterator[Need]:
    """Of the limits that are kept for each run or end user."""
    for limit, amount in amounts:
        if not (limit.by_run and call.over_run_budget) and (
            key := limit.key(call.request.run_id, call.request.context)
        ):
            yield Need(limit, key, amount)


def _inherited(call: Call, cost: int, own: list[Need]) -> list[Need]:
    """What a call owes to the runs of the agents that it serves."""
    limits = {
        limit.key(call.request.run_id, call.request.context): limit for limit in budgets_along(call.request.lineage)
    }
    return [Need(limit, key, cost) for key, limit in limits.items() if key and all(key != need.key for need in own)]


def check_cost(call: Call, cost: int) -> None:
    """A call's maximum covers all of its attempts, and those of the calls that it makes."""
    spent = cost
    paying: Call | None = call
    while paying and paying.plan:
        spent += paying.cost
        most = paying.plan.max_cost
        if most is not None and spent > most:
            raise too_costly(spent, most)
        paying = paying.parent


class Quotas:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            needs = plan.quota_needs(call.params, call.request.run_id, call.request.context)
            if not needs:
                return await inner(call)
            lease_id, used = self._ledger.new_lease_id(), False
            try:
                await self._ledger.reserve(lease_id, needs, call)
                result = await inner(call)
                used = True
                return result
            except Failure as failure:
                used = plan.capability.is_action and failure.effect is not Effect.NONE
                raise
            finally:
                self._ledger.release(lease_id, needs, used=used or call.action.may_have_happened)

        return handle if plan.quotas else inner
