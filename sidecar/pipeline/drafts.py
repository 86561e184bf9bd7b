"""Reads a snapshot into plans that are ready to compile."""

import msgspec

from agent_reach.catalog.model import Agent, Grant
from agent_reach.common.exact_json import digest
from agent_reach.core.audit.secrets import CatalogSecrets
from agent_reach.core.policy.grants import GrantIndex, Snapshot
from agent_reach.validation.entries import parse_entries
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.upstreams import Upstreams


class Drafts:
    """What one snapshot grants. Building it is pure and takes a while, so it can be done in a thread.

    The slice is not taken on trust: grants are matched again here, and an agent that cannot be read is granted nothing.
    """

    def __init__(self, snapshot: Snapshot, built_ins: list[BuiltIn]) -> None:
        self.version, self.agent_name = snapshot.version, snapshot.agent
        self.catalog, problems = parse_entries(snapshot.document)
        self.secrets = CatalogSecrets(snapshot.document).worked_out()
        self.unreadable = {str(problem.place[1]): str(problem) for problem in problems}
        self._agent = self.catalog.agents.get(snapshot.agent, Agent())
        self._built_ins = {built_in.name: built_in for built_in in built_ins if snapshot.agent in self.catalog.agents}
        self.catalog.capabilities |= {name: built_in.capability for name, built_in in self._built_ins.items()}
        self._connectors = {name: digest(entry) for name, entry in snapshot.document["connectors"].items()}

        index = GrantIndex(self._agent)
        granted = {name: self._granting(index, name) for name in self.catalog.capabilities}
        self._grants = {name: grants for name, grants in granted.items() if grants}
        grant_texts = {id(grant): repr(grant) for grant in self._agent.allow}
        agent_text = repr(msgspec.structs.replace(self._agent, allow=()))
        self.fingerprints = {
            name: digest(
                [
                    repr(snapshot.document["capabilities"].get(name)),
                    self._connectors.get(self.catalog.capabilities[name].connector or ""),
                    [grant_texts.get(id(grant)) for grant in grants],
                    [snapshot.agent, agent_text],
                ]
            )
            for name, grants in self._grants.items()
        }

    def plan(self, name: str, upstreams: Upstreams) -> Plan:
        """Raises `ValueError` if the capability cannot be served."""
        capability = self.catalog.capabilities[name]
        grants, connector = self._grants[name], capability.connector or ""
        spec = self.catalog.connectors.get(connector)
        return Plan.of(
            self.catalog,
            self.agent_name,
            name,
            grants,
            upstream=upstreams.get(connector, spec, self._connectors[connector]) if spec else None,
            fingerprint=self.fingerprints[name],
            built_in=self._built_ins[name].handler if name in self._built_ins else None,
        )

    def _granting(self, index: GrantIndex, name: str) -> tuple[Grant, ...]:
        if name not in self._built_ins:
            return index.granting(name, self.catalog)
        # A pattern such as `*` is written with the catalog in mind, so only a grant that says `reach.` applies.
        grants = tuple(g for g in index.granting(name, self.catalog) if (g.capability or "").startswith("reach."))
        return grants if grants or self._built_ins[name].needs_grant else (Grant(capability=name),)
