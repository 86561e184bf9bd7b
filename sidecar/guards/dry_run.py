"""`reach.dry_run`: what policy would say to some calls, and what they would cost. It sends nothing and uses nothing."""

from collections import Counter
from contextlib import suppress

from agent_reach.actions import approvals
from agent_reach.catalog.model import Capability
from agent_reach.catalog.scalars import money
from agent_reach.exact_json import JsonObject
from agent_reach.failure import Failure, invalid_params
from agent_reach.guards import DRY_RUN
from agent_reach.limits.rules import budgets_of
from agent_reach.series.parts import count_parts
from sidecar.guards.preconditions import applies
from sidecar.guards.quotas import needs_of
from sidecar.limits.ledger import Ledger, Need
from sidecar.limits.permits import check_cost
from sidecar.pipeline.admission import admitted_params
from sidecar.pipeline.call import Call, Request, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.snapshots.table import Table
from sidecar.workflows.survey import Survey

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


class DryRun:
    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table, self._ledger = table, ledger
        self.built_in = BuiltIn(DRY_RUN, _CAPABILITY, self._handle)

    async def _handle(self, asking: Call) -> Result:
        verdicts, cost, spent = [], 0, Counter[str]()
        with suppress(Failure):  # the calls are then held against whole budgets and quotas
            spent.update(await self._ledger.spent((each["capability"] for each in asking.params["calls"]), asking))
        for each in asking.params["calls"]:
            call = Call(
                Request(each["capability"], each.get("params", {}), asking.request.run_id, asking.request.context)
            )
            try:
                verdict = self._verdict(call, spent)
            except Failure as failure:
                error = {"code": failure.code, "message": failure.message, "suggestion": failure.suggestion}
                verdict = {"allowed": False, "error": error}
            verdicts.append({"capability": call.request.capability, **verdict})
            cost += call.cost
        allowed = sum(verdict["allowed"] for verdict in verdicts)
        summary = f"No call was made. {allowed} of {len(verdicts)} would be allowed, at a cost of {money(cost)}."
        return Result({"allowed": allowed == len(verdicts), "cost": money(cost), "calls": verdicts}, summary=summary)

    def _verdict(self, call: Call, spent: Counter[str]) -> JsonObject:
        """Raises the `Failure` that the call would get. Otherwise adds to `spent` what it would use."""
        plan = call.plan = self._table.look_up(call.request.capability)
        if plan.handler is None:
            raise invalid_params(f"{plan.name} is a subscription: use Subscribe.")
        call.params = admitted_params(plan, call.request.params, call.request.context)
        for limit in plan.limits:
            limit.key(call.request.run_id, call.request.context)
        rules = approvals.rules_of(plan.capability, plan.grants)
        pending = {
            "approval": any(approvals.applies(rule, call.params, call.request.context) for rule in rules),
            "limits": bool(plan.limits),
            "quotas": bool(needs_of(plan, call)),
            "preconditions": any(applies(spec, call) for spec in plan.capability.preconditions),
            "steps": bool(plan.capability.steps),
        }
        cost = self._cost(call)
        check_cost(call, cost)
        needs = needs_of(plan, call)
        for limit in budgets_of(self._table.agent, plan.agent) if cost else ():
            if key := limit.key(call.request.run_id, call.request.context):
                needs.append(Need(limit, key, cost))
        for limit, key, amount in needs:
            if spent[key] + amount > limit.size:
                if not (limit.by_run and plan.agent.run_budget_approval):
                    raise limit.refusal(0)
                pending["approval"] = True
        spent.update({key: amount for _, key, amount in needs})
        call.cost = cost
        return {"allowed": True, "cost": money(cost), "subject_to": [name for name, due in pending.items() if due]}

    def _cost(self, call: Call) -> int:
        """If nothing is cached and nothing fails."""
        assert call.plan is not None
        queries = [spec.capability for spec in call.plan.capability.preconditions if applies(spec, call)]
        checks = sum(self._table.look_up(name, direct=False).capability.cost.micros for name in queries)
        own = call.plan.capability.cost.micros * count_parts(call.plan.capability.batch, call.params)
        return own + checks + Survey(self._table, call.plan, call).cost
