"""`reach.dry_run`: what policy would say to some calls, and what they would cost. It sends nothing and uses nothing."""

from collections import Counter
from contextlib import suppress

from agent_reach.catalog.model import Capability
from agent_reach.catalog.scalars import money
from agent_reach.common.built_ins import DRY_RUN
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.core.preflight.forecast import Forecast
from agent_reach.runtime.offload import paced
from sidecar.features.guards.preflight import preflight_for
from sidecar.features.limits.ledger import Ledger
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import BuiltIn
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
