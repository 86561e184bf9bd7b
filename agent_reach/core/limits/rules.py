"""The rate limits, budgets and quotas that a call must fit.

Sidecar and control plane both derive them from the catalog, and so agree on their keys. A key leaves out the limit's
size, so that raising or lowering a limit keeps what has been used.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from agent_reach.catalog.expressions import NUMERAL, is_number
from agent_reach.catalog.model import Agent, Capability, Catalog, Grant
from agent_reach.catalog.scalars import MICRO, Budgets, Money, Rates, money
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.policy.values import missing_context
from agent_reach.templates import Placeholder, Scope

NO_BUDGET = 10**9 * MICRO  # the most that an amount can be


class RunBudgetExceeded(Failure):
    """The one refusal by a limit that a person can overrule."""


@dataclass(frozen=True, slots=True)
class Limit:
    kind: Literal["rate", "total"]  # a sliding window, or a sum over a period or a run
    stem: str
    label: str
    size: int
    window: float = 0.0  # seconds, for a rate
    period: str = ""  # for a total; empty for one kept by run
    per: str | None = None  # a context key

    @property
    def by_run(self) -> bool:
        return self.kind == "total" and not self.period

    def key(self, run_id: str, context: Mapping[str, str]) -> str | None:
        """Names the counter for one call. None if there is none, for a run's limit and a call outside any run."""
        if self.by_run:
            return f"{self.stem}:{digest(run_id)}" if run_id else None
        if self.per is None:
            return self.stem
        if not context.get(self.per):
            raise missing_context(self.per)
        return f"{self.stem}:{self.per}:{digest(context[self.per])}"

    @property
    def counts_uses(self) -> bool:
        return self.stem.startswith("uses:")

    def refusal(self, wait: float) -> Failure:
        if self.counts_uses:
            advice = "Other parameters will not help. Use what you have, or tell the user what is in the way."
            return Failure(Code.BUDGET_EXCEEDED, f"{self.label} is used up.", advice)
        if self.kind == "rate":
            message, advice = f"{self.label} is used up.", f"Try again in {_span(wait)}."
            return Failure(Code.RATE_LIMITED, message, advice, retryable=True, retry_after=wait)
        advice = f"It starts again in {_span(wait)}." if wait else "Finish the task with what you have."
        return (RunBudgetExceeded if self.by_run else Failure)(
            Code.BUDGET_EXCEEDED, f"{self.label} has too little left for this call.", advice, retry_after=wait
        )


class Need(NamedTuple):
    """What one call takes from one counter."""

    limit: Limit
    key: str
    amount: int


class Quota(NamedTuple):
    parameter: Placeholder | None  # None counts the calls themselves
    limit: Limit

    def amount(self, scope: Scope, times: int = 1) -> int:
        """What a call takes of the quota, in micro-units and rounded up. Raises `Failure` if that can never fit."""
        if self.parameter is None:
            return MICRO
        value = self.parameter.look_up(scope)
        if isinstance(value, str) and NUMERAL.fullmatch(value):
            value = Decimal(value)
        if not is_number(value) or value < 0:
            raise invalid_params(f"{self.parameter.name}: expected a number of 0 or more, as it counts toward a quota.")
        amount = math.ceil(Fraction(value) * MICRO) * times
        if amount > self.limit.size:
            message = f"{self.limit.label} is less than this one call asks for."
            raise Failure(Code.BUDGET_EXCEEDED, message, "Ask a person to do it.")
        return amount


def limits_of(catalog: Catalog, agent: str, name: str, grants: tuple[Grant, ...]) -> list[Limit]:
    """The limits on each attempt that `agent` makes at the capability `name`."""
    capability = catalog.capabilities[name]
    limits = list(_rates(capability.rate_limit, f"capability:{name}", name))
    if connector := catalog.connectors.get(capability.connector or ""):
        subject = f"the connector {capability.connector}"
        limits += _rates(connector.rate_limit, f"connector:{capability.connector}", subject)
    for grant in grants:
        limits += _rates(grant.rate_limit, *scope_of_grant(agent, grant))
    if capability.cost.micros and agent in catalog.agents:
        limits += budgets_of(agent, catalog.agents[agent])
    return _tightest(limits)


def quotas_of(agent: str, name: str, capability: Capability, grants: tuple[Grant, ...]) -> list[Quota]:
    quotas = list(_quotas(capability.quotas, f"capability:{name}", name))
    for grant in grants:
        if grant.names_one or capability.is_action:  # a pattern's quota is not meant for a search by amount
            quotas += _quotas(grant.quotas, *scope_of_grant(agent, grant))
    by_limit = {each.limit: each for each in quotas if each.parameter and each.parameter.root in capability.parameters}
    for most in filter(None, (grant.max_uses for grant in grants)):
        label = f"This run's limit of {most} call{'s' * (most > 1)} of {name}"
        limit = Limit("total", f"uses:{agent}:{name}", label, min(most * MICRO, NO_BUDGET))
        by_limit[limit] = Quota(None, limit)
    return [by_limit[limit] for limit in _tightest(by_limit)]


def scope_of_grant(agent: str, grant: Grant) -> tuple[str, str]:
    """What a grant's limits are called: in their keys, and in their labels."""
    scope = f"grant:{agent}:{grant.connector or ''}:{grant.capability or ''}"
    return scope, f"this agent's grant of {grant.capability or grant.connector}"


def max_cost_of(agent: Agent, grants: tuple[Grant, ...]) -> int | None:
    """The most that one call may cost, in micro-units."""
    return min((cost.micros for cost in [agent.max_cost, *(grant.max_cost for grant in grants)] if cost), default=None)


def too_costly(cost: int, most: int) -> Failure:
    message = f"This call would cost {money(cost)}, and the most for one call is {money(most)}."
    return Failure(Code.BUDGET_EXCEEDED, message, "Use a cheaper capability, or ask a person to do it.")


def budgets_of(name: str, agent: Agent, given: str = "") -> Iterator[Limit]:
    """`given` is the run's budget as its caller set it. Raises `Failure` if that is no amount."""
    for budget in agent.budget.all if agent.budget else ():
        stem, label = f"budget:{name}:{budget.period}", f"The budget of {budget.text}"
        yield Limit("total", stem, label, budget.micros, period=budget.period, per=budget.per)
    amounts = filter(None, [agent.run_budget, given_budget(given) if given else None])
    if lowest := min(amounts, key=lambda amount: amount.micros, default=None):
        yield run_budget_of(name, lowest.micros, f"The run's budget of {lowest}")


@lru_cache(maxsize=256)
def given_budget(text: str) -> Money:
    try:
        return Money(text)
    except ValueError as error:
        raise Failure(Code.INVALID_PARAMS, f"run_budget: {error}", "The agent's code must correct that.") from None


def check_given_budget(text: str, run_id: str) -> None:
    """A budget that could not be kept is refused, and not ignored."""
    given_budget(text)
    if not run_id:
        raise Failure(Code.INVALID_PARAMS, "run_budget needs a run id.", "The agent's code must set one.")


def run_budget_of(agent: str, micros: int, label: str = "The budget of the sender's run") -> Limit:
    return Limit("total", f"budget:{agent}:run", label, micros)


def _tightest(limits: Iterable[Limit]) -> list[Limit]:
    """Of two limits on one counter, only the smaller can bind."""
    largest_first = sorted(limits, key=lambda limit: -limit.size)
    return list({(limit.stem, limit.per): limit for limit in largest_first}.values())


def _rates(rates: Rates | None, scope: str, subject: str) -> Iterator[Limit]:
    for rate in rates.all if rates else ():
        label = f"The rate limit of {rate.text} on {subject}"
        yield Limit("rate", f"rate:{scope}:{rate.window:g}", label, rate.calls, window=rate.window, per=rate.per)


def _quotas(quotas: Mapping[str, Budgets], scope: str, subject: str) -> Iterator[Quota]:
    for parameter, totals in quotas.items():
        for total in totals.all:
            stem = f"quota:{scope}:{parameter}:{total.period}"
            label = f"The quota of {total.text} for {parameter} on {subject}"
            limit = Limit("total", stem, label, total.micros, period=total.period, per=total.per)
            yield Quota(Placeholder(parameter), limit)


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0.1):.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
