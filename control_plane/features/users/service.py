"""Verifies the end user for whom a sidecar says that it acts, and serves `Users`.

A sidecar's proof is the user's token, or a delegation: the control plane's signed word that this agent showed it one.

- A delegation serves one agent, and only while that agent's provider knows the same users.
- Delegations can be made from each other, but none outlasts the first token by more than `max_delegation`.
"""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import jwt
import msgspec

from agent_reach.catalog.identity import IdentityProvider
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.common.wire import error_of
from agent_reach.core.policy.end_users import (
    DELEGATION,
    LATE_WORK,
    Trust,
    User,
    check_token,
    names_unverified_user,
    provider_for,
    token_expired,
    token_refused,
    unverified_sender,
    verify_same_users,
)
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import users_pb2 as pb
from agent_reach.v1.provide_pb2 import Invocation
from control_plane.features.registry.registry import Registry
from control_plane.features.users.issuers import Issuers
from control_plane.state.rpc import allow


class _Proved(NamedTuple):
    user: User
    token_expires: float


class Users:
    """The methods raise `Failure`."""

    def __init__(self, registry: Registry, issuers: Issuers, signing_key: Callable[[], Awaitable[bytes]]) -> None:
        self.issuers, self._registry, self._signing_key = issuers, registry, signing_key

    async def verify(self, agent: str, proof: str) -> User:
        return (await self._prove(agent, proof)).user

    async def verify_token(self, provider: str, token: str, audience: str = "") -> User:
        """For a token that no sidecar sent, such as a browser's. `audience` replaces the provider's."""
        check_token(token)
        if provider not in self.issuers.by_name:
            raise token_refused(f"the catalog has no identity provider named {provider}")
        return await self.issuers.verify(provider, token, audience)

    async def delegate(self, agent: str, proof: str, seconds: float) -> User:
        """The same user, with a proof that lasts `seconds` longer if the provider allows that."""
        proved = await self._prove(agent, proof)
        return await self._sign(agent, proved, proved.user.expires + seconds)

    async def hand_on(self, sender: str, receiver: str, invocation: Invocation, seconds: float) -> None:
        """Replaces the sender's proof in an invocation with a delegation to the receiver, or else removes it."""
        proof, invocation.lineage.delegation = invocation.lineage.delegation, ""
        catalog = self._registry.current.catalog
        if names_unverified_user(catalog, sender, receiver, invocation.context):
            raise unverified_sender(invocation.capability)
        if verify_same_users(catalog, sender, receiver):
            proved = await self._prove(sender, proof)
            invocation.context.update(proved.user.filled(invocation.context))
            delegated = await self._sign(receiver, proved, time.time() + seconds + LATE_WORK)
            invocation.lineage.delegation = delegated.proof

    def render(self, agent: str) -> bytes | None:
        """What the agent's sidecars need in order to verify tokens themselves."""
        name = self._name_for(agent)
        if (issuer := self.issuers.by_name.get(name)) is None:
            return None
        entry = self._registry.current.document["identity_providers"][name]
        return msgspec.json.encode(Trust(name, entry, issuer.keys))

    async def _prove(self, agent: str, proof: str) -> _Proved:
        if (provider := self._provider_of(agent)) is None:
            raise token_refused("this agent has no identity provider")
        if not proof.startswith(DELEGATION):
            user = await self.verify_token(self._name_for(agent), proof)
            return _Proved(user, user.expires)
        key, audience = await self._signing_key(), _audience(agent, provider)
        try:
            claims = jwt.decode(
                proof.removeprefix(DELEGATION), key, ["HS256"], {"verify_exp": False}, audience=audience
            )
        except jwt.PyJWTError:
            raise token_refused("it is no delegation to this agent") from None
        expires = min(claims["exp"], claims["token_exp"] + provider.max_delegation.seconds)
        if expires <= time.time():
            raise token_expired()
        return _Proved(User(claims["sub"], claims["context"], expires, proof), claims["token_exp"])

    async def _sign(self, agent: str, proved: _Proved, until: float) -> User:
        provider, user = self._provider_of(agent), proved.user
        if provider is None:
            raise token_refused("this agent has no identity provider")
        expires = min(until, proved.token_expires + provider.max_delegation.seconds)
        claims = {"aud": _audience(agent, provider), "sub": user.id, "context": user.context}
        signed = jwt.encode(claims | {"exp": expires, "token_exp": proved.token_expires}, await self._signing_key())
        return User(user.id, user.context, expires, DELEGATION + signed)

    def _name_for(self, agent: str) -> str:
        entry = self._registry.current.catalog.agents.get(agent)
        return (entry and entry.identity_provider) or ""

    def _provider_of(self, agent: str) -> IdentityProvider | None:
        return provider_for(self._registry.current.catalog, agent)


class UsersService:
    def __init__(self, users: Users) -> None:
        self._users = users

    @allow(Role.AGENT)
    async def verify(self, request: pb.VerifyUserRequest, caller: Identity) -> pb.VerifiedUser:
        try:
            if request.delegate_seconds:
                user = await self._users.delegate(caller.name, request.proof, request.delegate_seconds)
            else:
                user = await self._users.verify(caller.name, request.proof)
        except Failure as failure:
            return pb.VerifiedUser(error=error_of(failure))
        return pb.VerifiedUser(user_json=msgspec.json.encode(user))


def _audience(agent: str, provider: IdentityProvider) -> str:
    return digest([agent, provider.population])
