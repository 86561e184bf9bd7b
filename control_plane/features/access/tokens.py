"""Checks a token when it is shown and for as long as its stream stays open, and revokes tokens."""

import time
from functools import lru_cache

import jwt
from redis.asyncio import Redis

from agent_reach.common.problems import suggest
from agent_reach.runtime.tokens import Identity, MasterKey, Role
from agent_reach.v1 import tokens_pb2 as pb
from control_plane.features.access.service_accounts import ServiceAccounts
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import Refusal, allow


class Authenticator:
    """The checks raise `ValueError` with the reason."""

    def __init__(self, master_key: MasterKey, redis: Redis, bus: Bus) -> None:
        self.accounts: ServiceAccounts | None = None
        self._verify = lru_cache(maxsize=4096)(master_key.verify)
        # "token:<id>" holds that token's expiry, and "<role>:<name>" the time up to which its tokens are void.
        self.revocations = Mirror(redis, bus, "reach:{access}:revocations", float)

    async def identify(self, token: str) -> Identity:
        if self.accounts and _is_foreign(token):
            identity = await self.accounts.identify(token)
        else:
            identity = self._verify(token)
        self.check(identity)
        return identity

    def check(self, identity: Identity) -> None:
        if identity.expires <= time.time():
            raise ValueError("The token has expired. Make a new one with `reach token`.")
        revoked = self.revocations.values
        if f"token:{identity.token_id}" in revoked or identity.issued <= revoked.get(identity.holder, 0):
            advice = " Replace the pod, since its later tokens are refused too." if identity.account else ""
            raise ValueError(f"The token has been revoked.{advice}")
        if self.accounts and identity.account:
            self.accounts.check(identity)

    async def revoke_token(self, token: str) -> Identity:
        identity = self._verify(token)
        await self.revocations.put(f"token:{identity.token_id}", identity.expires)
        day_ago = time.time() - 86400
        values = self.revocations.values
        if lapsed := [field for field in values if field.startswith("token:") and values[field] < day_ago]:
            await self.revocations.remove(*lapsed)
        return identity

    async def revoke_all(self, role: Role, name: str) -> None:
        await self.revocations.put(f"{role}:{name}", time.time())


@lru_cache(maxsize=4096)
def _is_foreign(token: str) -> bool:
    """Whether Kubernetes made the token. It signs with a key pair, and the control plane with a shared key."""
    try:
        return bool(jwt.get_unverified_header(token).get("alg") != "HS256")
    except jwt.InvalidTokenError:
        return False


class TokenService:
    def __init__(self, authenticator: Authenticator, registry: Registry) -> None:
        self._authenticator, self._registry = authenticator, registry

    @allow(Role.ADMIN)
    async def revoke(self, request: pb.RevokeRequest, caller: Identity) -> pb.Revoked:
        if request.agent or request.admin:
            role, name = (Role.AGENT, request.agent) if request.agent else (Role.ADMIN, request.admin)
            await self._authenticator.revoke_all(role, name)
            pods = (
                " Its pods stay refused until they are replaced."
                if request.agent and self._authenticator.accounts
                else ""
            )
            revoked = pb.Revoked(summary=f"Revoked every token issued so far to the {role} {name}.{pods}")
            # A mistyped name would look like a revocation. It is not refused, since the agent may have been removed.
            if request.agent and name not in (agents := self._registry.current.catalog.agents):
                revoked.warnings.append(f"The catalog has no agent named {name!r}. {suggest(name, agents)}")
            return revoked
        try:
            holder = await self._authenticator.revoke_token(request.token.strip())
        except ValueError as error:
            raise Refusal(f"Nothing was revoked. {error}") from None
        return pb.Revoked(summary=f"Revoked one token of the {holder.role} {holder.name}.")
