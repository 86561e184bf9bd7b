"""What can be known of a workflow before its first step: whether its steps are allowed, and what they may cost."""

from collections import Counter

from agent_reach.catalog.workflows import Step
from agent_reach.failure import Code, Failure
from agent_reach.templates import placeholders_in
from agent_reach.workflows.values import items_of, params_of
from sidecar.limits.ledger import Ledger, Need
from sidecar.limits.permits import check_cost
from sidecar.pipeline.admission import admitted_params
from sidecar.pipeline.call import Call
from sidecar.pipeline.plan import Plan, Superseded
from sidecar.snapshots.table import Table


class Survey:
    """Raises the `Failure` that a step or an undo is sure to get. `call` has been admitted."""

    def __init__(self, table: Table, plan: Plan, call: Call) -> None:
        self._table, self._plan, self._call = table, plan, call
        self._known: dict[str, Counter[str]] = {}
        # How often each capability is called if nothing fails. What depends on a step's result counts in full.
        self.calls = self._calls_of(plan, call)
        self.cost = sum(table.plans[name].capability.cost.micros * times for name, times in self.calls.items())

    async def check_budgets(self, ledger: Ledger) -> None:
        """Whether the cost fits just now. Nothing is held back: each step is charged when it runs."""
        call, cost = self._call, self.cost + self._plan.capability.cost.micros
        check_cost(call, cost)
        if not self.cost:
            return
        payer = next(plan for name in +self.calls if (plan := self._table.plans[name]).capability.cost.micros)
        budgets = [
            limit
            for limit in payer.limits
            if limit.kind == "total" and not (limit.by_run and payer.agent.run_budget_approval)
        ]
        needs = [
            Need(limit, key, cost) for limit in budgets if (key := limit.key(call.request.run_id, call.request.context))
        ]
        for lease in await ledger.acquire(needs, call.child(payer.name, {})):
            lease.used -= cost

    def _calls_of(self, workflow: Plan, call: Call | None) -> Counter[str]:
        calls = Counter[str]()
        for step in workflow.capability.steps:
            try:
                plan = self._allowed(step.capability)
                times = _times(step, plan, call)
                for name, count in self._calls_made_by(plan).items():
                    calls[name] += times * count
            except Superseded:
                raise
            except Failure as failure:
                message = f"The step {step.id} of {workflow.name} would fail, so none was run. {failure.message}"
                raise Failure(failure.code, message, failure.suggestion) from None
        return calls

    def _calls_made_by(self, plan: Plan) -> Counter[str]:
        if plan.name not in self._known:
            capability = plan.capability
            if capability.undo:
                self._allowed(capability.undo.capability)
            queries = [spec.capability for spec in capability.preconditions if spec.capability in self._table.plans]
            self._known[plan.name] = Counter([plan.name, *queries]) + self._calls_of(plan, None)
        return self._known[plan.name]

    def _allowed(self, name: str) -> Plan:
        plan = self._table.plans.get(name)
        if plan is None:  # which is not named, as it must look like one that does not exist
            raise Failure(
                Code.NOT_ALLOWED, "This agent is not granted what it calls, or its undo.", "Tell the operator."
            )
        plan.standing.check()
        return plan


def _times(step: Step, plan: Plan, call: Call | None) -> int:
    """Also judges the step's parameters, if it is sure to run with them."""
    if call is None or "steps" in f"{step.when} {step.for_each}":
        return step.max_items if step.for_each else 1
    items = items_of(step, {"params": call.params, "context": dict(call.request.context)}) or []
    if not any(placeholder.root == "steps" for placeholder in placeholders_in(step.params)):
        for item in items:
            admitted_params(plan, params_of(step, call.scope(), {}, item), call.request.context)
    return len(items)
