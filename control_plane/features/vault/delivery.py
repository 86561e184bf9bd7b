"""Sends each sidecar the credentials of its own connectors, and again whenever one changes.

A credential is addressed to the digest of its connector's entry, not to its name. A sidecar that still serves an older
entry, with another origin perhaps, therefore never pairs it with the new secret.
"""

import asyncio

import msgspec

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.common.exact_json import digest
from agent_reach.connectors.credentials import Delivery
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault

TOPIC = "credentials"
SOURCE_INTERVAL = 1.0
RENEWAL_INTERVAL = 0.1


class Deliveries:
    def __init__(self, vault: Vault, registry: Registry, fleet: Fleet) -> None:
        self._vault, self._registry, self._fleet = vault, registry, fleet
        self._used: dict[str, CredentialSpec] = {}
        self._current: dict[str, Delivery] = {}
        self._addresses: dict[str, dict[str, str]] = {}

    def addresses(self, agent: str) -> dict[str, str]:
        """The name of the credential for each of the agent's connectors that has one, by the entry's digest."""
        if agent not in self._addresses:
            own = self._registry.current.slice_for(agent)
            # The control plane connects to a subscription's source, so no sidecar needs its credential.
            called = {each.get("connector") for each in own["capabilities"].values() if each["kind"] != "subscription"}
            entries = [entry for name, entry in own["connectors"].items() if name in called]
            self._addresses[agent] = {digest(e): e["credential"] for e in entries if e.get("credential") in self._used}
        return self._addresses[agent]

    def credential_of(self, agent: str, address: str) -> str:
        if name := self.addresses(agent).get(address):
            return name
        raise SecretError("the connector has changed in the catalog", transient=True)

    def render(self, agent: str) -> bytes:
        return msgspec.json.encode({address: self._current[name] for address, name in self.addresses(agent).items()})

    def catalog_changed(self) -> None:
        catalog = self._registry.current.catalog
        names = {connector.credential for connector in catalog.connectors.values()}
        self._used = {name: spec for name, spec in catalog.credentials.items() if name in names}
        self._addresses = {}
        self.accounts_changed()
        self._fleet.changed(TOPIC)

    def accounts_changed(self) -> None:
        for name, spec in self._used.items():
            if spec.account == "shared":
                self._vault.shared_accounts.tend(name, spec)
        self.look()

    def look(self) -> None:
        current = {name: self._vault.peek(name, spec) for name, spec in self._used.items()}
        for name, delivery in current.items():
            # A new sidecar gets the old secret too, so as to mask it, unless that secret was of another catalog entry.
            if delivery.credential and (earlier := self._current.get(name)) and earlier.spec_hash == delivery.spec_hash:
                current[name] = delivery.replacing(earlier)
        if current != self._current:
            self._current = current
            self._fleet.changed(TOPIC)

    async def watch_sources(self) -> None:
        await asyncio.sleep(SOURCE_INTERVAL)
        self.accounts_changed()

    async def watch_tokens(self) -> None:
        shared = [(name, spec) for name, spec in self._used.items() if spec.renewed]
        for name, spec in shared:
            self._vault.renewals.tend(name, spec)
        await asyncio.sleep(RENEWAL_INTERVAL if shared else SOURCE_INTERVAL)

    def problems(self, version: Version, *, lasting_only: bool = False) -> list[str]:
        catalog = version.catalog
        found = {name: self._vault.peek(name, spec) for name, spec in catalog.credentials.items()}
        return [
            f"The connector {name} is disabled: {delivery.problem}."
            for name, connector in catalog.connectors.items()
            if (delivery := found.get(connector.credential or "")) and delivery.problem
            if not (lasting_only and delivery.transient)
        ]
