"""Work between agents: who may provide a name, and the lineage that travels with a call from agent to agent.

A provider hands its lineage to its own sidecar, as it does its run id. So the checks here only catch mistakes.
Each agent's own grants and budget are what enforce the limits.
"""

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.failure import Code, Failure
from agent_reach.common.providers import MAX_HOPS
from agent_reach.core.limits.rules import NO_BUDGET, Limit, run_budget_of
from agent_reach.v1.sidecar_pb2 import Lineage

CONNECTOR_PREFIX = "reach.provider."


def covered(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def may_be_provided(catalog: Catalog, name: str) -> bool:
    """Whether a name that the catalog lacks may yet be registered."""
    return any(covered(name, agent.provides) for agent in catalog.agents.values())


def provider_of(capability: Capability) -> str:
    """The agent that registered a capability. Empty for any other."""
    connector = capability.connector or ""
    return connector.removeprefix(CONNECTOR_PREFIX) if connector.startswith(CONNECTOR_PREFIX) else ""


def extend(lineage: Lineage, catalog: Catalog, sender: str, name: str) -> None:
    """Adds the sender's call of `name`. Raises `Failure` for a cycle, or for a chain that is too long."""
    capability, budget = catalog.capabilities[name], catalog.agents[sender].run_budget
    receiver, senders = provider_of(capability), [*(hop.agent for hop in lineage.hops), sender]
    lineage.max_hops = min(lineage.max_hops or MAX_HOPS, MAX_HOPS)
    path = " -> ".join([*senders[:MAX_HOPS], receiver])
    advice = "Do the work yourself, or report that it cannot be done. Nothing was sent."
    # An agent's functions are its tools, which it may use while it waits. Its tasks need the agent itself.
    if any(hop.capability == name for hop in lineage.hops) or ("task" in capability.request and receiver in senders):
        raise Failure(Code.LOOP_DETECTED, f"{name} would close a cycle: {path}.", advice)
    if len(senders) > lineage.max_hops:
        raise Failure(Code.LOOP_DETECTED, f"{name} would pass the hop limit of {lineage.max_hops}: {path}.", advice)
    budgets = [budget.micros] if budget else []
    if lineage.HasField("run_budget_micros"):
        budgets.append(lineage.run_budget_micros)
        lineage.ClearField("run_budget_micros")
    lineage.hops.add(agent=sender, capability=name, run_budget_micros=min(budgets, default=None))


def budgets_along(lineage: Lineage | None) -> Iterator[Limit]:
    for hop in lineage.hops if lineage else ():
        if hop.HasField("run_budget_micros"):
            yield run_budget_of(hop.agent, hop.run_budget_micros)


def run_budgets(catalog: Catalog, agents: Iterable[str]) -> list[Limit]:
    """An agent with none in the catalog has one too, for a run's caller to lower."""
    budgets = {name: catalog.agents[name].run_budget for name in agents}
    return [run_budget_of(name, budget.micros if budget else NO_BUDGET) for name, budget in budgets.items()]


def senders_to(catalog: Catalog, grants: Callable[[str, str], object], receiver: str) -> set[str]:
    found: set[str] = set()
    receivers = {receiver} if catalog.agents[receiver].provides else set()
    while receivers:
        names = [name for name, capability in catalog.capabilities.items() if provider_of(capability) in receivers]
        receivers = {agent for agent in catalog.agents.keys() - found if any(grants(agent, name) for name in names)}
        found |= receivers
    return found
