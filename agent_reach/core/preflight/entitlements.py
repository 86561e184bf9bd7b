"""What the catalog lets one agent do with one capability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from agent_reach.catalog.actions import Precondition
from agent_reach.catalog.model import Agent, Capability, Catalog, ConnectorSpec, Grant
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.core.limits.rules import Limit, Need, Quota, limits_of, max_cost_of, quotas_of
from agent_reach.core.params.intake import Intake
from agent_reach.core.policy import approvals
from agent_reach.core.policy.agent_redaction import as_used_by
from agent_reach.core.policy.grants import GrantIndex, is_direct, why_forbidden
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.policy.preconditions import Subject, preconditions_of
from agent_reach.core.policy.values import ValuePolicy
from agent_reach.core.results.batches import count_parts
from agent_reach.templates import scope_of


@dataclass(slots=True, eq=False)
class Entitlement:
    name: str
    capability: Capability
    agent: Agent
    connector: ConnectorSpec | None
    grants: tuple[Grant, ...]
    preconditions: tuple[Precondition, ...]  # the capability's and its grants'
    direct: bool  # whether the agent itself may see and call the capability
    parameters: Intake
    policy: ValuePolicy
    limits: list[Limit]
    quotas: list[Quota]
    max_cost: int | None  # for one call, in micro-units

    @classmethod
    def of(cls, catalog: Catalog, agent_name: str, name: str, grants: tuple[Grant, ...], **more: Any) -> Self:
        """`more` has a subclass's fields. Raises `ValueError` if the capability cannot be served."""
        agent = catalog.agents.get(agent_name, Agent())
        capability = as_used_by(agent, name, catalog.capabilities[name])
        policy = ValuePolicy(capability, grants)
        return cls(
            name=name,
            capability=capability,
            agent=agent,
            connector=catalog.connectors.get(capability.connector or ""),
            grants=grants,
            preconditions=preconditions_of(capability, grants),
            direct=is_direct(grants),
            parameters=Intake(capability, policy.bound),
            policy=policy,
            limits=limits_of(catalog, agent_name, name, grants),
            quotas=quotas_of(agent_name, name, capability, grants),
            max_cost=max_cost_of(agent, grants),
            **more,
        )

    def admit(self, given: JsonObject, context: Mapping[str, str]) -> JsonObject:
        """The parameters that a call would send. Policy comes last, so that it checks those. Raises `Failure`."""
        params = self.parameters.checked(self.policy.bind(given, context))
        self.policy.check(params, self.parameters.secrets)
        return params

    def subject(
        self, agent: str, params: JsonObject, run_id: str, context: Mapping[str, str], moment: float
    ) -> Subject:
        """A call, as its preconditions see it."""
        kind, secrets = self.capability.kind, self.parameters.secrets
        return Subject(agent, self.name, kind, run_id, params, context, secrets, moment)

    def approvals_due(self, params: JsonObject, context: Mapping[str, str], moment: float) -> list[str]:
        """Why a person must approve the call."""
        rules = approvals.rules_of(self.capability, self.grants)
        return [approvals.reason_of(rule) for rule in rules if approvals.applies(rule, params, context, moment)]

    def quota_needs(
        self, params: JsonObject, run_id: str, context: Mapping[str, str], *, is_use: bool = True
    ) -> list[Need]:
        """Raises `Failure` for a call that its quotas could never allow. `is_use` counts it toward `max_uses`."""
        scope, parts = scope_of(params, context), count_parts(self.capability.batch, params)  # each sends the amount
        return [
            Need(quota.limit, key, amount)
            for quota in self.quotas
            if (is_use or quota.parameter)
            and (key := quota.limit.key(run_id, context))
            and (amount := quota.amount(scope, parts))
        ]


class Entitlements(Protocol):
    """All of one agent's entitlements. The methods raise `Failure`."""

    @property
    def agent(self) -> str: ...

    def look_up(self, name: str, *, direct: bool = True) -> Entitlement: ...

    def check_standing(self, name: str) -> None:
        """Refuses a capability that has been looked up, if it is paused."""


class CatalogEntitlements:
    """Entitlements from a whole catalog. A refusal is worded for an operator, who may know what is not granted."""

    def __init__(self, catalog: Catalog, agent: str, pauses: Sequence[Pause] = ()) -> None:
        self.agent = agent
        self._catalog, self._pauses = catalog, pauses
        self._index = GrantIndex(catalog.agents.get(agent, Agent()))
        self._found: dict[str, Entitlement] = {}

    def look_up(self, name: str, *, direct: bool = True) -> Entitlement:
        if (capability := self._catalog.capabilities.get(name)) is None:
            raise Failure(Code.NOT_ALLOWED, "The catalog has no such capability.")
        grants = self._index.matching(name, capability)
        why = why_forbidden(grants, capability, self._catalog)
        if direct and not why and not is_direct(grants):
            why = "its grant says `direct: false`, so it serves only calls that other calls make"
        if why:
            raise Failure(Code.NOT_ALLOWED, f"{name} is not granted: {why}.")
        if name not in self._found:
            self._found[name] = Entitlement.of(self._catalog, self.agent, name, grants)
        return self._found[name]

    def check_standing(self, name: str) -> None:
        for pause in self._pauses:
            if pause.stops(self.agent, name, self._catalog.capabilities[name]):
                raise pause.refusal()
