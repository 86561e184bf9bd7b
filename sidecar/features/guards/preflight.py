"""Holds a call to its preflight, so that it is refused whole, and before a query is paid for or a person is asked.

A call of one request that nothing precedes needs none of these stages: its permits refuse it for the same reasons.
Nothing is held back here, and each attempt is charged when it is made.

`reach.dry_run` gives the preflight's verdict on calls that are not made. It sends nothing and uses nothing.
"""

import time
from collections import Counter
from contextlib import suppress

from agent_reach.catalog.model import Capability
from agent_reach.catalog.scalars import money
from agent_reach.common.built_ins import DRY_RUN
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.core.policy.approvals import may_need_approval
from agent_reach.core.preflight.forecast import Forecast, check_headroom
from agent_reach.core.preflight.preflight import Preflight
from agent_reach.core.providers import budgets_along
from agent_reach.core.results.batches import count_parts
from agent_reach.runtime.offload import paced
from sidecar.features.actions.confirmations import foresee
from sidecar.features.actions.refusals import Unapproved
from sidecar.features.limits.ledger import Ledger
from sidecar.features.limits.permits import check_cost
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.table import Table

MAX_CALLS = 100

_CALL = {
    "type": "object",
    "properties": {
        "capability": {"type": "string", "maxLength": 256},
        # Kept out of the audit, which cannot tell which of them their own capability holds secret.
        "params": {"type": "object", "writeOnly": True},
    },
    "required": ["capability"],
    "additionalProperties": False,
}
_CAPABILITY = Capability(
    kind="query",
    description="Check whether some calls would be allowed, and what they would cost, without making them.",
    input={
        "type": "object",
        "properties": {"calls": {"type": "array", "items": _CALL, "maxItems": MAX_CALLS}},
        "required": ["calls"],
    },
)


def preflight_for(table: Table, call: Call) -> Preflight:
    request = call.request
    return Preflight(
        table,
        request.run_id,
        request.context,
        time.time(),
        budgets_along(request.lineage),
        run_budget=request.run_budget,
        for_guard=bool(request.guard),
    )


class Preflights:
    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table, self._ledger = table, ledger

    def before_guards(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            forecast = self._forecast(plan, call, is_guarded=False)
            if not plan.capability.cache:  # a cached result would take nothing
                await self._check_headroom(call, forecast)
            return await inner(call)

        return handle if plan.capability.steps or plan.preconditions else inner

    def before_asking(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            try:
                return await inner(call)
            except Unapproved:
                forecast = self._forecast(plan, call)
                if not plan.capability.cache:  # a cached result would take nothing
                    await self._check_headroom(call, forecast)
                raise

        return handle if may_need_approval(plan.agent, plan.capability, plan.grants) else inner

    def before_sending(self, plan: Plan, inner: Handler) -> Handler:
        capability = plan.capability

        async def handle(call: Call) -> Result:
            forecast = self._forecast(plan, call)
            if count_parts(capability.batch, call.params) > 1:
                # Being refused by its run's budget is what has the approval stage ask a person.
                await self._check_headroom(
                    call, forecast, asks=forecast.payer == plan.name and not call.over_run_budget
                )
            return await inner(call)

        delegates = any(variant.capability for variant in capability.variants)
        return handle if capability.batch or plan.quotas or delegates else inner

    def _forecast(self, plan: Plan, call: Call, *, is_guarded: bool = True) -> Forecast:
        forecast = preflight_for(self._table, call).of_admitted(plan, call.params, is_guarded=is_guarded)
        if forecast.refusal:
            raise forecast.refusal
        if forecast.cost:
            check_cost(call, forecast.cost)  # which knows what this call, and those that it serves, have spent
        return forecast

    async def _check_headroom(self, call: Call, forecast: Forecast, *, asks: bool = False) -> None:
        if forecast.quotas:
            check_headroom(forecast.quotas.values(), await self._ledger.spent(forecast.counted, call))
        if budgets := [need for need in forecast.budgets if asks or need is not forecast.waivable]:
            for lease in await self._ledger.acquire(budgets, call.child(forecast.payer, {})):
                lease.used -= forecast.cost


class DryRun:
    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table, self._ledger = table, ledger
        self.built_in = BuiltIn(DRY_RUN, _CAPABILITY, self._handle)

    async def _handle(self, asking: Call) -> Result:
        calls = asking.params["calls"]
        forecasts = [self._forecast(asking, each["capability"], each.get("params", {})) async for each in paced(calls)]
        verdicts, cost, spent = [], 0, Counter[str]()
        with suppress(Failure):  # the calls are then held against whole budgets and quotas
            spent.update(await self._ledger.spent({name for each in forecasts for name in each.counted}, asking))
        for each, forecast in zip(calls, forecasts, strict=True):
            try:
                verdict = _verdict(forecast, is_asked=bool(forecast.fit(spent)))
            except Failure as failure:
                error = {"code": failure.code, "message": failure.message, "suggestion": failure.suggestion}
                verdict = {"allowed": False, "error": error}
            else:
                spent.update({need.key: need.amount for need in forecast.needs})
                cost += forecast.cost
                if asking.request.can_confirm and (plan := self._table.plans.get(each["capability"])):
                    foresee(asking, plan, each.get("params", {}))
            verdicts.append({"capability": each["capability"], **verdict})
        allowed = sum(verdict["allowed"] for verdict in verdicts)
        summary = f"No call was made. {allowed} of {len(verdicts)} would be allowed, at a cost of {money(cost)}."
        return Result({"allowed": allowed == len(verdicts), "cost": money(cost), "calls": verdicts}, summary=summary)

    def _forecast(self, asking: Call, name: str, given: JsonObject) -> Forecast:
        if (plan := self._table.plans.get(name)) and plan.direct and plan.handler is None:
            return Forecast(refusal=invalid_params(f"{name} is a subscription: use Subscribe."))
        return preflight_for(self._table, asking).of_request(name, given)


def _verdict(forecast: Forecast, is_asked: bool) -> JsonObject:
    pending = {each.check for each in forecast.pending}
    due = {
        "approval": is_asked,
        "limits": "limit" in pending or bool(forecast.budgets),
        "quotas": bool(forecast.quotas),
        **{f"{check}s": check in pending for check in ("precondition", "step", "page", "variant", "job")},
    }
    return {"allowed": True, "cost": money(forecast.cost), "subject_to": [name for name in due if due[name]]}
