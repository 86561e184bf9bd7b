"""Tries a credential on its upstream, for `reach doctor`. That a secret can be read does not show that it is right."""

from redis.asyncio import Redis

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Cause, Failure
from agent_reach.core.preflight.first_call import difficulty, may_act
from agent_reach.runtime.offload import in_background
from agent_reach.v1.credentials_pb2 import Trial
from agent_reach.validation.recovery import is_in_the_pod
from agent_reach.validation.references import reads_context
from control_plane.features.health.query import Query
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.pauses import PAUSES
from control_plane.features.registry.version import Version
from control_plane.features.vault.vault import Vault

TRIAL_SECONDS = 5.0

# A trial is not a call of any agent's, so it keeps away from whatever a person, a budget or a sidecar has a say in.
_NOT_PLAIN = ("approval", "variants", "batch", "job")


class Trials:
    def __init__(self, redis: Redis, vault: Vault) -> None:
        self._redis, self._vault, self._counters = redis, vault, Counters(redis)

    async def run(self, version: Version, connector: str) -> Trial:
        """Sends at most one query. No part of its reply is kept or told."""
        spec = version.catalog.connectors[connector]
        if is_in_the_pod(spec) or version.catalog.credentials[str(spec.credential)].per_user:
            return Trial(connector=connector, detail="only a sidecar's call can use it")
        if (chosen := await in_background(query_to_try, version, connector)) is None:
            return Trial(connector=connector, detail="no granted query is free of parameters. Give it a `health` query")
        name, params = chosen
        query = Query(version.catalog, name, params, self._counters)
        query.timeout = min(query.timeout, TRIAL_SECONDS)
        try:
            verdict, detail = await self._send(query, connector, name, str(spec.credential))
        finally:
            await query.connector.close()
        return Trial(connector=connector, verdict=verdict, detail=detail)

    async def _send(self, query: Query, connector: str, name: str, credential: str) -> tuple[str, str]:
        if any(await self._redis.hmget(PAUSES, [f"connector:{connector}", f"capability:{name}"])):
            return "", f"{name} is paused"
        if not await query.take_permits():
            return "", f"{name} is at its rate limit"
        try:
            await query.result(await self._vault.credential(credential))
        except TimeoutError:
            return "unclear", f"{name} got no answer within {query.timeout:g} s"
        except ValueError as error:
            return "unclear", str(error)
        except Failure as failure:
            said = f"{name} got {f'status {failure.reply.status}' if failure.reply else failure.code}"
            return "refused" if failure.cause is Cause.CREDENTIAL else "unclear", said
        return "accepted", f"{name} succeeded"


def query_to_try(version: Version, connector: str) -> tuple[str, JsonObject] | None:
    """The connector's health probe, or else the easiest query that some agent may make just as it is."""
    catalog = version.catalog
    spec = catalog.connectors[connector]
    if spec.health and spec.health.capability in catalog.capabilities:
        return spec.health.capability, spec.health.params

    def is_harmless(name: str, query: Capability) -> bool:
        return not (
            query.cost.micros
            or query.input.get("required")
            or any(getattr(query, option) for option in _NOT_PLAIN)
            or may_act(name, query)
            or reads_context(spec, query.request)
        )

    def is_granted_freely(name: str) -> bool:
        granting = filter(None, (version.grants(agent, name) for agent in catalog.agents))
        return any(not any(each.approval or each.bind or each.params for each in grants) for grants in granting)

    queries = {
        name: query
        for name, query in catalog.capabilities.items()
        if query.connector == connector and query.kind == "query" and is_harmless(name, query)
    }
    ranked = sorted(queries, key=lambda name: difficulty(name, queries[name]))
    return next(((name, {}) for name in ranked if is_granted_freely(name)), None)
