"""What an agent may do with a capability, whatever the parameters: the preflight of every call to it at once."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

from agent_reach.catalog.expressions import Condition, paths_in
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.failure import Failure
from agent_reach.core.limits.rules import budgets_of, too_costly
from agent_reach.core.policy import approvals
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.entitlements import CatalogEntitlements, Entitlement

# "allowed" says that some call goes through unasked, and "nested" that only other calls may make it.
Access: TypeAlias = Literal["allowed", "approval", "nested", "paused", "refused"]

_FIXED = [["call", name] for name in ("agent", "capability", "kind")]  # what no caller can vary


class Right(NamedTuple):
    name: str
    access: Access
    why: str = ""  # for one that is paused or refused, or whose approval is another call's
    entitlement: Entitlement | None = None  # which has its rules, if it is granted


class _Needs(NamedTuple):
    """What every call of a capability is sure to need."""

    cost: int = 0
    approval_of: str = ""  # the capability that a person must approve
    pause: str = ""  # the refusal for a pause that stops it

    def plus(self, other: "_Needs") -> "_Needs":
        return _Needs(self.cost + other.cost, self.approval_of or other.approval_of, self.pause or other.pause)


class Rights:
    def __init__(self, catalog: Catalog, agent: str, pauses: Sequence[Pause] = ()) -> None:
        self._catalog, self._agent = catalog, agent
        self._entitlements = CatalogEntitlements(catalog, agent, pauses)
        self._needs: dict[tuple[str, bool], _Needs] = {}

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
        if needs.pause:
            return Right(name, "paused", needs.pause, entitlement)
        if not entitlement.direct:
            return Right(name, "nested", "", entitlement)
        why = f"It calls {needs.approval_of}, which needs approval." if needs.approval_of not in ("", name) else ""
        return Right(name, "approval" if needs.approval_of else "allowed", why, entitlement)

    def _follow(self, entitlement: Entitlement, for_guard: bool = False) -> _Needs:
        """Raises `Failure` if no call could pass. A call `for_guard` checks another, and has no preconditions."""
        name, capability = entitlement.name, entitlement.capability
        if known := self._needs.get((name, for_guard)):
            return known
        if capability.job:
            self._entitlements.look_up(capability.job.follower.capability, direct=False)
        cost = 0 if any(variant.capability for variant in capability.variants) else capability.cost.micros
        always_asks = any(rule.when is None for rule in approvals.rules_of(capability, entitlement.grants))
        own = _Needs(cost, name if always_asks else "", self._pause_of(name))
        nested = [*(() if for_guard else self._of_preconditions(entitlement)), *self._of_steps(capability, for_guard)]
        needs = reduce(_Needs.plus, nested, own)
        if entitlement.max_cost is not None and needs.cost > entitlement.max_cost:
            raise too_costly(needs.cost, entitlement.max_cost)
        self._needs[name, for_guard] = needs
        return needs

    def _of_preconditions(self, entitlement: Entitlement) -> Iterator[_Needs]:
        subject = entitlement.subject(self._agent, {}, "", {}, 0)
        for spec in entitlement.preconditions:
            if spec.when and not (_is_same_for_all_calls(spec.when) and subject.applies(spec)):
                continue
            if spec.capability:
                yield self._follow(self._entitlements.look_up(spec.capability, direct=False), for_guard=True)
            elif _is_same_for_all_calls(spec.require):
                subject.check(spec)

    def _of_steps(self, capability: Capability, for_guard: bool) -> Iterator[_Needs]:
        """Even a step that may be skipped must be usable, and so must its undo."""
        for step in capability.steps:
            target = self._entitlements.look_up(step.capability, direct=False)
            is_sure = step.when is None and step.for_each is None
            yield self._follow(target, for_guard) if is_sure else _Needs(pause=self._pause_of(target.name))
            if undo := target.capability.undo:
                yield _Needs(pause=self._pause_of(self._entitlements.look_up(undo.capability, direct=False).name))

    def _pause_of(self, name: str) -> str:
        try:
            self._entitlements.check_standing(name)
        except Failure as failure:
            return failure.message
        return ""


def _is_same_for_all_calls(condition: Condition) -> bool:
    return all(path in _FIXED for expression, _ in condition.clauses for path in paths_in(expression.tree))
