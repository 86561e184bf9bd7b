"""Follows a call through the calls that it would make, with no I/O.

- A call whose parameters are known, and which is sure to be made, is checked in full. Its refusal refuses the whole.
- A call that depends on a result is priced at its dearest. It refuses the whole only if it is a step that is not
  granted or is paused.
- Retries, fallbacks, undos, later pages, later variants and a job's polls follow from an upstream's answer. They are
  not priced here, and each is held to the limits when it is made.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from agent_reach.catalog.actions import Precondition
from agent_reach.catalog.expressions import Condition, may_read
from agent_reach.catalog.multistep import Step
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure
from agent_reach.core.limits.rules import Limit, Need, budgets_of, too_costly
from agent_reach.core.params.variants import applies
from agent_reach.core.policy.approvals import reason_of, rules_of
from agent_reach.core.policy.preconditions import Subject
from agent_reach.core.preflight.context import check_context
from agent_reach.core.preflight.entitlements import Entitlement, Entitlements
from agent_reach.core.preflight.forecast import Forecast, Pending
from agent_reach.core.results.batches import check_parts, count_parts, part_of
from agent_reach.core.workflows.steps import items_of, params_of
from agent_reach.templates import ABSENT, Scope, compile_value, placeholders_in, scope_of

MAX_CHECKED = 2000  # nested lists multiply, so any more calls are priced as if their parameters were not known


class Preflight:
    """The preflight of one call, made at `moment`. `inherited` has the run budgets of the agents whose task it serves.

    `run_budget` is its caller's. A call `for_guard` is made to check another, and is held to no precondition or cap.
    """

    def __init__(
        self,
        entitlements: Entitlements,
        run_id: str,
        context: Mapping[str, str],
        moment: float,
        inherited: Iterable[Limit] = (),
        *,
        run_budget: str = "",
        for_guard: bool = False,
    ) -> None:
        self._entitlements, self._run_id, self._context, self._inherited = entitlements, run_id, context, inherited
        self._moment, self._run_budget, self._for_guard = moment, run_budget, for_guard
        self._checked = 0
        self._priced: dict[tuple[str, int, bool], Forecast] = {}

    def of_request(self, name: str, given: JsonObject, *, direct: bool = True) -> Forecast:
        try:
            entitlement = self._usable(name, direct=direct)
            params = entitlement.admit(given, self._context)
        except Failure as failure:
            return Forecast(check="admission", refusal=failure)
        return self.of_admitted(entitlement, params)

    def of_admitted(self, entitlement: Entitlement, params: JsonObject, *, is_guarded: bool = False) -> Forecast:
        """`is_guarded` says that its preconditions have been checked already, and so paid for."""
        forecast = Forecast()
        try:
            self._follow(forecast, entitlement, params, is_guarded)
            if forecast.cost:
                self._draw_on_budgets(forecast, entitlement)
        except Failure as failure:
            forecast.refusal = failure
        return forecast

    def _follow(self, forecast: Forecast, entitlement: Entitlement, params: JsonObject, is_guarded: bool) -> None:
        capability = entitlement.capability
        if capability.job:
            forecast.check = "job"
            follower = self._entitlements.look_up(capability.job.follower.capability, direct=False)
            forecast.pending[Pending("job", f"Its job is followed by {follower.name}, as calls of their own.")] = None

        forecast.check = "precondition"
        if entitlement.preconditions and not (is_guarded or self._for_guard):
            subject = entitlement.subject(self._entitlements.agent, params, self._run_id, self._context, self._moment)
            for spec in filter(subject.applies, entitlement.preconditions):
                self._add_precondition(forecast, entitlement, spec, subject)
        forecast.approvals += entitlement.approvals_due(params, self._context, self._moment)

        forecast.check = "limit"
        if needs := entitlement.quota_needs(params, self._run_id, self._context, is_use=not self._for_guard):
            forecast.count(needs)
            forecast.counted.add(entitlement.name)

        forecast.check = "batch"
        check_parts(capability.batch, params)
        forecast.check = "variant"
        makes_attempts = self._add_requests(forecast, entitlement, params)

        forecast.check = "step"
        for step in capability.steps:
            self._add_step(forecast, entitlement, step, params)
        self._check_limits(forecast, entitlement, makes_attempts)

    def _check_limits(self, forecast: Forecast, entitlement: Entitlement, makes_attempts: bool) -> None:
        forecast.check = "cost"
        if entitlement.max_cost is not None and forecast.cost > entitlement.max_cost:
            raise too_costly(forecast.cost, entitlement.max_cost)
        forecast.check = "limit"
        for limit in entitlement.limits if makes_attempts else ():
            if limit.key(self._run_id, self._context) and limit.kind == "rate":
                forecast.pending[Pending("limit", f"{limit.label} must have room.")] = None

    def _draw_on_budgets(self, forecast: Forecast, entitlement: Entitlement) -> None:
        own = list(budgets_of(self._entitlements.agent, entitlement.agent, self._run_budget))
        for limit in [*own, *self._inherited]:
            if key := limit.key(self._run_id, self._context):
                forecast.budgets.append(need := Need(limit, key, forecast.cost))
                if limit.by_run and limit in own and entitlement.agent.run_budget_approval:
                    forecast.waivable = need

    def _add_precondition(self, forecast: Forecast, guarded: Entitlement, spec: Precondition, subject: Subject) -> None:
        if spec.capability is None:
            subject.check(spec)
            return
        forecast.pending[Pending("precondition", f"{spec.capability} must show that {spec.require}.")] = None
        scope = subject.scope(spec, scope_of(subject.params, self._context))
        try:
            with self._guarding():
                forecast.include(self._templated(guarded, spec.capability, spec.params, subject.params, scope))
        except Failure as failure:
            raise failure if failure.retryable else subject.unchecked(failure) from None

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        before, self._for_guard = self._for_guard, True
        try:
            yield
        finally:
            self._for_guard = before

    def _add_requests(self, forecast: Forecast, entitlement: Entitlement, params: JsonObject) -> bool:
        """Adds the call's requests. False if a variant hands them to another capability, whose limits then apply."""
        capability, batch = entitlement.capability, entitlement.capability.batch
        variants, parts = [each for each in capability.variants if applies(each, params)], count_parts(batch, params)
        if variants[1:] and variants[0].fall_through:
            detail = f"If a variant of {entitlement.name} finds nothing, the next is tried at its own cost."
            forecast.pending[Pending("variant", detail)] = None
        if variants and (target := variants[0].capability):
            for number in range(parts):
                part = part_of(batch, params, number * batch.size) if batch and parts > 1 else params
                forecast.include(self._templated(entitlement, target, variants[0].params, part))
            return False
        forecast.check = "context"
        request = (variants[0].request or {}) if variants else capability.request
        check_context(
            entitlement.connector, {**request, "": capability.idempotency_key}, scope_of(params, self._context)
        )
        forecast.charge(capability.cost.micros * parts, entitlement.name)
        if capability.paging and capability.paging.follow:
            detail = f"Each further page of {entitlement.name} is read only while the limits allow it."
            forecast.pending[Pending("page", detail)] = None
        return True

    def _add_step(self, forecast: Forecast, workflow: Entitlement, step: Step, params: JsonObject) -> None:
        forecast.pending[Pending("step", f"{step.capability} is judged again as a call of its own.")] = None
        try:
            target = self._usable_as_step(step)
            items, is_sure = self._items(step, params)
            for item in items:
                forecast.include(self._step_call(target, step, params, item, is_sure), is_sure=is_sure)
        except Failure as failure:
            if not failure.retryable:
                failure.message = (
                    f"The step {step.id} of {workflow.name} would fail, so none was run. {failure.message}"
                )
            raise

    def _items(self, step: Step, params: JsonObject) -> tuple[list[Json], bool]:
        """An item for each call that the step may make, and whether it is sure to. An unknown item is ABSENT."""
        facts, clauses = {"params": params, "context": dict(self._context)}, step.when.clauses if step.when else []
        known = {expression.text: wanted for expression, wanted in clauses if not may_read(expression.tree, "steps")}
        if not Condition(known).holds(facts):
            return [], True
        is_sure = len(known) == len(clauses)
        if not (step.for_each and may_read(step.for_each.tree, "steps")):
            with suppress(*() if is_sure else (Failure,)):
                return items_of(replace(step, when=None), facts) or [], is_sure
        return [ABSENT] * step.max_items, False

    def _step_call(self, target: Entitlement, step: Step, params: JsonObject, item: Json, is_sure: bool) -> Forecast:
        unknown = {"steps", "item"} if step.for_each and item is ABSENT else {"steps"}
        known = {name: template for name, template in step.params.items() if not _reads(template, unknown)}
        given: JsonObject = {}
        with suppress(*() if is_sure else (Failure,)):
            given = params_of(replace(step, params=known), scope_of(params, self._context), {}, item)
            if len(known) == len(step.params):
                return self._nested(target, given)
        forecast = Forecast()
        if is_sure and not any(variant.capability for variant in target.capability.variants):
            # Whatever its parameters turn out to be, it makes one attempt.
            self._check_limits(Forecast(cost=target.capability.cost.micros), target, True)
        forecast.approvals += [reason_of(each) for each in rules_of(target.capability, target.grants) if not each.when]
        forecast.include(self._at_its_dearest(target, count_parts(target.capability.batch, given)))
        return forecast

    def _templated(
        self,
        caller: Entitlement,
        name: str,
        template: JsonObject | None,
        params: JsonObject,
        scope: Scope | None = None,
    ) -> Forecast:
        target = self._usable(name)
        if _reads(template, {"idempotency_key"} - caller.capability.parameters.keys()):
            return self._at_its_dearest(target)
        given = params if template is None else compile_value(template)(scope or scope_of(params, self._context))
        return self._nested(target, given)

    def _nested(self, target: Entitlement, given: JsonObject) -> Forecast:
        self._checked += 1
        if self._checked > MAX_CHECKED:
            return self._at_its_dearest(target, count_parts(target.capability.batch, given))
        forecast = Forecast()
        self._follow(forecast, target, target.admit(given, self._context), is_guarded=False)
        return forecast

    def _at_its_dearest(self, entitlement: Entitlement, parts: int = 1) -> Forecast:
        """The cost of a call whose parameters are not known: every condition holds, and every list is full."""
        if known := self._priced.get((entitlement.name, parts, self._for_guard)):
            return known
        capability, forecast = entitlement.capability, Forecast()
        for query in () if self._for_guard else filter(None, (spec.capability for spec in entitlement.preconditions)):
            with self._guarding():
                forecast.include(self._if_usable(query))
        own = Forecast(capability.cost.micros, entitlement.name)
        ways = [self._if_usable(each.capability) if each.capability else own for each in capability.variants]
        dearest = max(ways, key=lambda way: way.cost, default=own)
        forecast.charge(dearest.cost * parts, dearest.payer)
        for step in capability.steps:
            each = self._at_its_dearest(self._usable_as_step(step))
            forecast.charge(each.cost * (step.max_items if step.for_each else 1), each.payer)
        self._priced[entitlement.name, parts, self._for_guard] = forecast
        return forecast

    def _if_usable(self, name: str) -> Forecast:
        """A call that would be refused costs nothing."""
        try:
            return self._at_its_dearest(self._usable(name))
        except Failure:
            return Forecast()

    def _usable_as_step(self, step: Step) -> Entitlement:
        target = self._usable(step.capability)
        if target.capability.undo:
            self._usable(target.capability.undo.capability)
        return target

    def _usable(self, name: str, *, direct: bool = False) -> Entitlement:
        entitlement = self._entitlements.look_up(name, direct=direct)
        self._entitlements.check_standing(name)
        return entitlement


def _reads(template: Json, roots: set[str]) -> bool:
    return any(placeholder.root in roots for placeholder in placeholders_in(template))
