"""Quotas: totals, kept like budgets, of a parameter's value. Sidecar and control plane both derive them."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from agent_reach.catalog.expressions import NUMERAL, is_number
from agent_reach.catalog.model import Capability, Grant
from agent_reach.catalog.scalars import MICRO, Budgets
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.limits.rules import Limit, scope_of_grant
from agent_reach.templates import Placeholder, Scope


class Quota(NamedTuple):
    parameter: Placeholder
    limit: Limit

    def amount(self, scope: Scope, times: int = 1) -> int:
        """What a call takes of it, in micro-units and rounded up. Raises `Failure` if it could never be allowed."""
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


def quotas_of(agent: str, name: str, capability: Capability, grants: tuple[Grant, ...]) -> list[Quota]:
    quotas = list(_quotas(capability.quotas, f"capability:{name}", name))
    for grant in grants:
        if grant.names_one or capability.is_action:  # a pattern's quota is not meant for a search by amount
            quotas += _quotas(grant.quotas, *scope_of_grant(agent, grant))
    quotas = [quota for quota in quotas if quota.parameter.root in capability.parameters]
    quotas.sort(key=lambda quota: -quota.limit.size)  # of two on one counter, only the smaller can bind
    return list({(quota.limit.stem, quota.limit.per): quota for quota in quotas}.values())


def _quotas(quotas: Mapping[str, Budgets], scope: str, subject: str) -> Iterator[Quota]:
    for parameter, totals in quotas.items():
        for total in totals.all:
            stem = f"quota:{scope}:{parameter}:{total.period}"
            label = f"The quota of {total.text} for {parameter} on {subject}"
            limit = Limit("total", stem, label, total.micros, period=total.period, per=total.per)
            yield Quota(Placeholder(parameter), limit)
