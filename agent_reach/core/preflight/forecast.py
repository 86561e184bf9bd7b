"""What a call would take if nothing is cached and nothing fails, and whether that fits what is left."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agent_reach.common.failure import Failure
from agent_reach.core.limits.rules import Need


class Pending(NamedTuple):
    """Something that only the call itself can tell."""

    check: Literal["limit", "precondition", "step", "page", "variant", "job"]
    detail: str


@dataclass(slots=True)
class Forecast:
    cost: int = 0  # in micro-units, with that of the calls which it makes
    payer: str = ""  # a capability that bears some of the cost, in whose name a budget can be leased
    quotas: dict[str, Need] = field(default_factory=dict)  # by key
    counted: set[str] = field(default_factory=set)  # the capabilities whose quotas those are
    approvals: list[str] = field(default_factory=list)  # why a person would be asked
    pending: dict[Pending, None] = field(default_factory=dict)  # an ordered set

    # These are set only for the outermost call.
    budgets: list[Need] = field(default_factory=list)
    waivable: Need | None = None  # the one of `budgets` that a person can let the call go over
    check: str = ""  # the last check that was made
    refusal: Failure | None = None  # that check's refusal, whatever has been spent

    @property
    def needs(self) -> list[Need]:
        return [*self.quotas.values(), *self.budgets]

    @property
    def awaits_answers(self) -> bool:
        """Whether another call's answer could still refuse it."""
        return any(each.check in ("precondition", "step") for each in self.pending)

    def charge(self, cost: int, payer: str) -> None:
        if cost:
            self.cost, self.payer = self.cost + cost, self.payer or payer

    def count(self, needs: Iterable[Need]) -> None:
        for need in needs:
            earlier = self.quotas.get(need.key)
            self.quotas[need.key] = need._replace(amount=need.amount + earlier.amount) if earlier else need

    def include(self, nested: "Forecast", *, is_sure: bool = True) -> None:
        """A call that may not be made counts for its cost alone."""
        self.charge(nested.cost, nested.payer)
        if is_sure:
            self.count(nested.quotas.values())
            self.counted |= nested.counted
            self.approvals += [reason for reason in nested.approvals if reason not in self.approvals]
            self.pending |= nested.pending

    def fit(self, spent: Mapping[str, int]) -> list[str]:
        """Why a person would be asked, given what is `spent` of each key. Raises the call's `Failure`, if any."""
        if self.refusal:
            raise self.refusal
        check_headroom((need for need in self.needs if need is not self.waivable), spent)
        if self.waivable and not has_headroom(self.waivable, spent):
            return [*self.approvals, self.waivable.limit.refusal(0).message]
        return self.approvals


def has_headroom(need: Need, spent: Mapping[str, int]) -> bool:
    return spent.get(need.key, 0) + need.amount <= need.limit.size


def check_headroom(needs: Iterable[Need], spent: Mapping[str, int]) -> None:
    for need in needs:
        if not has_headroom(need, spent):
            raise need.limit.refusal(0)
