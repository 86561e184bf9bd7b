"""Finds the grants that cover a capability, and the slice of the catalog that an agent's sidecars receive.


Nothing is allowed without a grant. A grant that does not name one capability allows no action unless it says
`actions: true`. Every grant that matches adds its constraints and limits, whether or not it is the one that allows.
"""

from collections import defaultdict
from fnmatch import fnmatchcase

import msgspec

from agent_reach.catalog.model import Agent, Capability, Catalog, Grant
from agent_reach.common.exact_json import JsonObject


class GrantIndex:
    """An agent's grants, by the text before their first `*`, so that a look-up does not try them all."""

    def __init__(self, agent: Agent) -> None:
        self._by_prefix: dict[tuple[str | None, str], list[Grant]] = defaultdict(list)
        for grant in agent.allow:
            self._by_prefix[grant.connector, (grant.capability or "").partition("*")[0]].append(grant)
        self._lengths = sorted({len(prefix) for _, prefix in self._by_prefix})

    def matching(self, name: str, capability: Capability) -> tuple[Grant, ...]:
        return tuple(
            grant
            for connector in dict.fromkeys([None, capability.connector])
            for length in self._lengths
            if length <= len(name)
            for grant in self._by_prefix.get((connector, name[:length]), ())
            if (grant.capability == name if grant.names_one else fnmatchcase(name, grant.capability or "*"))
        )

    def granting(self, name: str, catalog: Catalog) -> tuple[Grant, ...]:
        """The matching grants if they allow the capability, and otherwise none."""
        capability = catalog.capabilities[name]
        grants = self.matching(name, capability)
        return () if why_forbidden(grants, capability, catalog) else grants


def why_forbidden(grants: tuple[Grant, ...], capability: Capability, catalog: Catalog) -> str | None:
    """The reason, for operators only. An agent learns no more than that a capability is not among its own."""
    if not grants:
        return "no grant matches it"
    if not capability.is_action:
        return None
    connector = catalog.connectors.get(capability.connector or "")
    if connector and connector.read_only:
        return f"it is an action, and the connector {capability.connector} is read_only"
    if any(grant.read_only for grant in grants):
        return "it is an action, and a grant that matches it is read_only"
    if not any(grant.names_one or grant.actions for grant in grants):
        return "it is an action, and no grant names it or says `actions: true`"
    return None


def is_direct(grants: tuple[Grant, ...]) -> bool:
    """Whether the agent itself may see and call a capability. Grants that name it outrank patterns."""
    return all(grant.direct for grant in [grant for grant in grants if grant.names_one] or grants)


class Snapshot(msgspec.Struct):
    version: int
    agent: str
    document: JsonObject  # in the catalog's own format, so that a sidecar can skip an entry that it cannot read


def slice_for(agent: str, catalog: Catalog, document: JsonObject) -> JsonObject:
    """The agent, the capabilities that it is granted, and their connectors."""
    if agent not in catalog.agents:
        return {"agents": {}, "capabilities": {}, "connectors": {}}
    index = GrantIndex(catalog.agents[agent])
    granted = [name for name in catalog.capabilities if index.granting(name, catalog)]
    connectors = {catalog.capabilities[name].connector for name in granted}
    return {
        "agents": {agent: document["agents"][agent]},
        "capabilities": {name: document["capabilities"][name] for name in granted},
        "connectors": {name: entry for name, entry in document["connectors"].items() if name in connectors},
    }
