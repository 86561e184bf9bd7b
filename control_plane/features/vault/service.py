"""The `Credentials` service."""

from contextlib import suppress

import msgspec

from agent_reach.common.clock import rfc3339
from agent_reach.connectors.credentials import Delivery
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import credentials_pb2 as pb
from control_plane.features.registry.registry import Registry
from control_plane.features.vault.delivery import Deliveries
from control_plane.features.vault.keyring import Slot
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault
from control_plane.state.rpc import Refusal, allow


class CredentialService:
    def __init__(self, vault: Vault, registry: Registry, deliveries: Deliveries) -> None:
        self._vault, self._registry, self._deliveries = vault, registry, deliveries

    @allow(Role.AGENT)
    async def obtain(self, request: pb.ObtainRequest, caller: Identity) -> pb.Obtained:
        try:
            name = self._credential_of(caller.name, request.connector)
            if request.user_token and self._vault.spec(name).per_user:
                delivery = await self._vault.exchange(name, request.user_token)
            else:
                delivery = Delivery(await self._vault.credential(name, request.rejected))
            self._credential_of(caller.name, request.connector)  # again: the catalog may have changed meanwhile
        except SecretError as error:
            delivery = error.delivery
        return pb.Obtained(delivery_json=msgspec.json.encode(delivery))

    @allow(*READERS)
    async def list(self, request: pb.ListCredentialsRequest, caller: Identity) -> pb.CredentialStates:
        return pb.CredentialStates(credentials=map(self._state, sorted(self._registry.current.catalog.credentials)))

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

    def _credential_of(self, agent: str, connector: str) -> str:
        if name := self._deliveries.addresses(agent).get(connector):
            return name
        raise SecretError("the connector has changed in the catalog", transient=True)

    def _state(self, name: str) -> pb.CredentialState:
        vault, spec = self._vault, self._vault.spec(name)
        state = pb.CredentialState(name=name, problem=vault.peek(name, spec).problem)
        state.kind = next(kind for kind in spec.__struct_fields__ if getattr(spec, kind))
        with suppress(SecretError):
            state.source = ", ".join(vault.keyring.choose(Slot(name, spec, field)).origin for field in spec.sources)
        if spec.oauth2:
            state.kind += f" {spec.oauth2.grant}"
            with suppress(SecretError):
                state.expires = rfc3339(vault.renewals.peek(name, spec).expires)
        return state
