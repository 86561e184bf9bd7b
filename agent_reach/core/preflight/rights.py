"""What an agent may do with a capability, whatever the parameters: the preflight of every call to it at once."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from agent_reach.catalog.model import Catalog
from agent_reach.common.failure import Failure
from agent_reach.core.limits.rules import budgets_of, too_costly
from agent_reach.core.policy import approvals
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.entitlements import CatalogEntitlements, Entitlement

# "allowed" says that some call goes through unasked, and "nested" that only other calls may make it.
Access: TypeAlias = Literal["allowed", "approval", "nested", "paused", "refused"]


class Right(NamedTuple):
    name: str
    access: Access
    why: str = ""  # for one that is paused or refused, or whose approval is another call's
    entitlement: Entitlement | None = None  # which has its rules, if it is granted


class _Needs(NamedTuple):
    """What every call of a capability is sure to need."""

    cost: int
    approval_of: str  # the capability that a person must approve, if any


class Rights:
    def __init__(self, catalog: Catalog, agent: str, pauses: Sequence[Pause] = ()) -> None:
        self._catalog, self._agent = catalog, agent
        self._entitlements = CatalogEntitlements(catalog, agent, pauses)
        self._needs: dict[str, _Needs] = {}
        self._pauses: dict[str, str] = {}

    def matched(self) -> list[str]:
        """The capabilities that a grant matches, with those that are granted first. Any other is refused."""
        catalog, index = self._catalog, GrantIndex(self._catalog.agents[self._agent])
        names = [name for name, capability in catalog.capabilities.items() if index.matching(name, capability)]
        return sorted(names, key=lambda name: (not index.granting(name, catalog), name))

    def of(self, name: str) -> Right:
        try:
            entitlement = self._entitlements.look_up(name, direct=False)
            needs = self._follow(entitlement)
            for budget in budgets_of(self._agent, entitlement.agent):
                if needs.cost > budget.size and not budget.by_run:
                    raise budget.refusal(0)
        except Failure as failure:
            return Right(name, "refused", failure.message)
        except ValueError as error:
            return Right(name, "refused", f"It cannot be served: {error}")
        if name in self._pauses:
            return Right(name, "paused", self._pauses[name], entitlement)
        if not entitlement.direct:
            return Right(name, "nested", "", entitlement)
        why = f"It calls {needs.approval_of}, which needs approval." if needs.approval_of not in ("", name) else ""
        return Right(name, "approval" if needs.approval_of else "allowed", why, entitlement)

    def _follow(self, entitlement: Entitlement) -> _Needs:
        """Raises `Failure` if no call could pass. Notes a pause that stops every call."""
        name, capability = entitlement.name, entitlement.capability
        if name in self._needs:
            return self._needs[name]
        self._note_pause(name, name)
        if capability.job:
            self._entitlements.look_up(capability.job.follower.capability, direct=False)
        cost = 0 if any(variant.capability for variant in capability.variants) else capability.cost.micros
        always_asks = any(rule.when is None for rule in approvals.rules_of(capability, entitlement.grants))
        approval_of = name if always_asks else ""
        for other, is_sure in self._calls_of(entitlement):
            target = self._entitlements.look_up(other, direct=False)
            self._note_pause(name, other)
            if is_sure:
                needs = self._follow(target)
                cost, approval_of = cost + needs.cost, approval_of or needs.approval_of
                if other in self._pauses:
                    self._pauses.setdefault(name, self._pauses[other])
        if entitlement.max_cost is not None and cost > entitlement.max_cost:
            raise too_costly(cost, entitlement.max_cost)
        self._needs[name] = _Needs(cost, approval_of)
        return self._needs[name]

    def _calls_of(self, entitlement: Entitlement) -> Iterator[tuple[str, bool]]:
        """Each capability that must be usable, and whether it is sure to be called."""
        for spec in entitlement.capability.preconditions:
            if spec.when is None and spec.capability:
                yield spec.capability, True
        for step in entitlement.capability.steps:
            yield step.capability, step.when is None and step.for_each is None
            if undo := self._catalog.capabilities[step.capability].undo:
                yield undo.capability, False

    def _note_pause(self, name: str, needed: str) -> None:
        try:
            self._entitlements.check_standing(needed)
        except Failure as failure:
            self._pauses.setdefault(name, failure.message)
