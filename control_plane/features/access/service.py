"""The `Tokens` service."""

from agent_reach.common.problems import suggest
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import tokens_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.access.guard import Guard
from control_plane.features.access.service_accounts import ServiceAccounts
from control_plane.features.registry.registry import Registry
from control_plane.state.rpc import Refusal, allow


async def install(core: Core) -> None:
    core.services.add(pb, "Tokens", TokenService(core.guard, core.registry))
    core.guard.revocations.listeners.append(core.fleet.beat)  # a stream's token is checked at each push
    if core.settings.kubernetes_audience:
        accounts = ServiceAccounts(core.settings, core.registry, core.redis, core.guard.revocations, core.fleet.beat)
        core.guard.accounts = accounts
        core.cleanup.push_async_callback(accounts.http.aclose)
        core.background.repeat(accounts.review_again)


class TokenService:
    def __init__(self, guard: Guard, registry: Registry) -> None:
        self._guard, self._registry = guard, registry

    @allow(Role.ADMIN)
    async def revoke(self, request: pb.RevokeRequest, caller: Identity) -> pb.Revoked:
        if request.agent or request.admin:
            role, name = (Role.AGENT, request.agent) if request.agent else (Role.ADMIN, request.admin)
            await self._guard.revoke_all(role, name)
            pods = " Its pods stay refused until they are replaced." if request.agent and self._guard.accounts else ""
            revoked = pb.Revoked(summary=f"Revoked every token issued so far to the {role} {name}.{pods}")
            # A mistyped name would look like a revocation. It is not refused, since the agent may have been removed.
            if request.agent and name not in (agents := self._registry.current.catalog.agents):
                revoked.warnings.append(f"The catalog has no agent named {name!r}. {suggest(name, agents)}")
            return revoked
        try:
            holder = await self._guard.revoke_token(request.token.strip())
        except ValueError as error:
            raise Refusal(f"Nothing was revoked. {error}") from None
        return pb.Revoked(summary=f"Revoked one token of the {holder.role} {holder.name}.")
