"""Charges each attempt to its rate limits and budgets. One that is refused, or never leaves, uses nothing.

Counts a call's amount toward its quotas: once, however many attempts it takes, and not if it took no effect.
"""

from collections.abc import Iterator

from agent_reach.common.failure import Effect, Failure
from agent_reach.core.limits.rules import Limit, Need, budgets_of, too_costly
from agent_reach.core.providers import budgets_along
from sidecar.features.limits.ledger import Ledger
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table


class Permits:
    def __init__(self, ledger: Ledger, table: Table) -> None:
        self._ledger, self._table = ledger, table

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
            if cost and (call.request.lineage or call.request.run_budget):
                needs = _with_run_budgets(needs, call, cost, self._table)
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


def _with_run_budgets(own: list[Need], call: Call, cost: int, table: Table) -> list[Need]:
    """Adds the budget that a call's caller gave its run, and those of the agents that it serves."""
    request, needs = call.request, {need.key: need for need in own}
    given = () if call.over_run_budget else budgets_of(table.agent, table.agent_entry, request.run_budget)
    for limit in [*(limit for limit in given if limit.by_run), *budgets_along(request.lineage)]:
        key = limit.key(request.run_id, request.context)
        if key and (key not in needs or limit.size < needs[key].limit.size):
            needs[key] = Need(limit, key, cost)
    return list(needs.values())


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
            request = call.request  # one that is fresh is the catalog's own check or poll, and not the agent's use
            needs = plan.quota_needs(call.params, request.run_id, request.context, is_use=not request.fresh)
            if not needs:
                return await inner(call)
            lease_id, used, attempts = self._ledger.new_lease_id(), False, len(call.attempts)
            try:
                await self._ledger.reserve(lease_id, needs, call)
                result = await inner(call)
                used = True
                return result
            except Failure as failure:
                used = plan.capability.is_action and failure.effect is not Effect.NONE
                raise
            finally:
                self._ledger.release(
                    lease_id, needs, used=used or call.action.may_have_happened, tried=len(call.attempts) > attempts
                )

        return handle if plan.quotas else inner
