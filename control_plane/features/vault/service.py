"""The `Credentials` service."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from cachetools import TTLCache

from agent_reach.common.clock import rfc3339
from agent_reach.connectors.base import Credential
from agent_reach.connectors.credentials import Delivery, fingerprint
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import credentials_pb2 as pb
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.features.vault.delivery import Deliveries
from control_plane.features.vault.keyring import Slot
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault
from control_plane.state.rpc import Refusal, allow

REFUSAL_REMEMBERED = 600
_MOST_REFUSALS = 1000


class CredentialService:
    def __init__(
        self,
        vault: Vault,
        registry: Registry,
        deliveries: Deliveries,
        try_on: Callable[[Version, str], Awaitable[pb.Trial]],
    ) -> None:
        self._vault, self._registry, self._deliveries, self._try_on = vault, registry, deliveries, try_on
        self._refused_at: TTLCache[Credential, float] = TTLCache(_MOST_REFUSALS, REFUSAL_REMEMBERED)

    @allow(Role.AGENT)
    async def obtain(self, request: pb.ObtainRequest, caller: Identity) -> pb.Obtained:
        try:
            name = self._deliveries.credential_of(caller.name, request.connector)
            if request.user_token and self._vault.spec(name).is_exchanged:
                delivery = await self._vault.exchange(name, request.user_token)
            else:
                delivery = Delivery(credential := await self._vault.credential(name, request.rejected))
                if request.rejected == fingerprint(credential.secret):
                    self._refused_at[credential] = time.time()
            self._deliveries.credential_of(caller.name, request.connector)  # the catalog may have changed meanwhile
        except SecretError as error:
            delivery = error.delivery
        return pb.Obtained(delivery_json=msgspec.json.encode(delivery))

    @allow(*READERS)
    async def list(self, request: pb.ListCredentialsRequest, caller: Identity) -> pb.CredentialStates:
        version = self._registry.current
        states = {name: self._state(name) for name in sorted(version.catalog.credentials)}
        tried = {
            name: state
            for name, connector in version.catalog.connectors.items()
            if request.with_trials and (state := states.get(connector.credential or "")) and not state.problem
        }
        for trial in await asyncio.gather(*(self._try_on(version, connector) for connector in tried)):
            tried[trial.connector].trials.append(trial)
        return pb.CredentialStates(credentials=states.values())

    @allow(Role.ADMIN)
    async def set(self, request: pb.SetCredentialRequest, caller: Identity) -> pb.CredentialState:
        try:
            await self._vault.replace(request.name, request.field, request.secret)
        except SecretError as error:
            raise Refusal(f"The secret was not set: {error}.") from None
        return self._state(request.name)

    @allow(Role.ADMIN)
    async def rekey(self, request: pb.RekeyRequest, caller: Identity) -> pb.Rekeyed:
        return pb.Rekeyed(**await self._vault.cipher.rekey())

    def _state(self, name: str) -> pb.CredentialState:
        vault, spec = self._vault, self._vault.spec(name)
        delivery, connectors = vault.peek(name, spec), self._registry.current.catalog.connectors.values()
        state = pb.CredentialState(name=name, problem=delivery.problem)
        state.unused = all(connector.credential != name for connector in connectors)
        if delivery.credential and (refused_at := self._refused_at.get(delivery.credential)):
            state.refused_at = rfc3339(refused_at)
        state.kind = next(kind for kind in spec.__struct_fields__ if getattr(spec, kind))
        with suppress(SecretError):
            state.source = ", ".join(vault.keyring.choose(Slot(name, spec, field)).origin for field in spec.sources)
        if spec.account:
            state.source = ", ".join(filter(None, ("a connected account", state.source)))
        if spec.oauth2:
            state.kind += f" {spec.oauth2.grant}"
            with suppress(SecretError):
                state.expires = rfc3339(vault.renewals.peek(name, spec).expires)
        return state
