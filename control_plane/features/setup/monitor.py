"""Refuses to start on a set-up that cannot keep the guarantees, and keeps watching it.

A failover or an operator can change Redis under a running replica. What would have stopped the start is then an alarm.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from agent_reach.runtime.process import StartupError
from control_plane.features.inbox.alarms import Alarm
from control_plane.features.setup.audit_lock import SPLIT, AuditLock
from control_plane.features.setup.rules import Risk, Server, flaws, replicas_to_wait_for
from control_plane.state.connecting import find_primary_again
from control_plane.state.redis import NotReplicatedError, RedisReplicas, primaries

INTERVAL = 0.5
NOTICE_KIND = "setup"
# This key makes a control plane that starts while Redis's replica is away still wait for that replica.
HAD_REPLICAS, HAD_REPLICAS_SECONDS = "reach:{meta}:had-replicas", 3600

_UNCONFIRMED = (
    "Too few Redis replicas confirm writes, so actions, calls with a limit or a cost, and events are refused until "
    "they do. Pauses and revocations still take effect. Bring a replica back. If Redis is meant to have fewer, restart "
    "with --redis-replicas, and to go on whenever they are away, with --accept-risk lone-primary."
)
_NO_SPARE = "Redis has no replica to spare. After a failover, actions and limited calls wait until it has one again."

log = logging.getLogger(__name__)


class SetupMonitor:
    def __init__(
        self,
        redis: Redis,
        replicas: RedisReplicas,
        audit_lock: AuditLock,
        replicas_wanted: int | None,
        accepted: Sequence[Risk],
    ) -> None:
        self._redis, self._replicas, self._audit_lock, self._accepted = redis, replicas, audit_lock, accepted
        self._replicas_wanted = replicas_wanted  # --redis-replicas
        self._servers: list[Server] = []
        self._has_replicas = False  # stays true, since a Redis replica that is away can still be promoted
        self._reads_config = True
        self._flaws: dict[str, str] = {}
        self._is_short = self._is_split = False
        self._logged = ""

    async def check_at_start(self, redis_url: str) -> None:
        self._has_replicas = (
            "+sentinel" in urlsplit(redis_url).scheme
            or (isinstance(self._redis, RedisCluster) and bool(self._redis.get_replicas()))
            or bool(await self._redis.exists(HAD_REPLICAS))
        )
        await self._inspect()
        if refusals := self.alarms():
            raise StartupError("\n".join(alarm.message for alarm in refusals))
        # A replica with PostgreSQL starts in any case: it may be here to replace the one with SQLite.
        if not (self._audit_lock.is_shared or "split-audit" in self._accepted or await self._audit_lock.acquire()):
            raise StartupError(SPLIT)

    def alarms(self) -> list[Alarm]:
        return [Alarm(NOTICE_KIND, name, why) for name, why in self._found().items() if name not in self._accepted]

    def notes(self) -> list[str]:
        taken = {*self._found(), *(["lone-primary"] if self._is_short else [])}
        notes = [f"Running with the accepted risk {name}." for name in self._accepted if name in taken]
        no_spare = any(0 < self._replicas.wanted == server.replicas for server in self._servers)
        return [*notes, _NO_SPARE] if no_spare and "lone-primary" not in self._accepted else notes

    async def require_primary(self) -> None:
        """A demoted primary can be read, but what it holds may be old, so the bus must count it as away."""
        if not self._are_primaries():
            raise ReadOnlyError("its address leads to a read-only replica")

    async def look_at_redis(self) -> None:
        await asyncio.sleep(INTERVAL)
        with suppress(RedisError):  # the bus reports that Redis is away
            earlier = {server.run_id for server in self._servers}
            await self._inspect()
            await self._replicas.probe()
            if self._replicas.failures or not self._are_primaries() or earlier != {s.run_id for s in self._servers}:
                await find_primary_again(self._redis)  # open connections may lead to a former primary
            if (refusal := self._found().get("refused-writes", "")) not in ("", self._logged):
                log.error("%s", refusal)  # the inbox cannot report this, because it is in Redis
            self._logged = refusal
            if any(server.replicas for server in self._servers):
                await self._redis.set(HAD_REPLICAS, "", ex=HAD_REPLICAS_SECONDS)

    async def look_at_audit(self) -> None:
        await asyncio.sleep(INTERVAL)
        with suppress(RedisError):
            self._is_split = not await self._audit_lock.hold()

    def _are_primaries(self) -> bool:
        return all(server.is_primary for server in self._servers)

    def _found(self) -> dict[str, str]:
        found = dict(self._flaws)
        for failure in self._replicas.failures.values():
            if isinstance(failure, NotReplicatedError):
                found["unconfirmed-writes"] = _UNCONFIRMED
            else:
                cause = str(failure).rpartition("caused error: ")[2].partition(" script: ")[0]  # Redis's own words
                found["refused-writes"] = f"Redis refuses writes, so actions, limited calls and pauses fail: {cause}"
        if self._is_split:
            found["split-audit"] = SPLIT
        return found

    async def _inspect(self) -> None:
        """Looks at Redis for flaws, and sets the number of replicas to wait for."""
        self._servers = [await self._describe(route) for route in primaries(self._redis)]
        self._has_replicas |= any(server.replicas for server in self._servers)
        usual = int(self._has_replicas) if self._replicas_wanted is None else self._replicas_wanted
        self._replicas.wanted = replicas_to_wait_for(self._servers, usual, self._accepted)
        self._is_short, self._flaws = self._replicas.wanted < usual, flaws(self._servers, usual)

    async def _describe(self, route: dict[str, Any]) -> Server:
        info = await self._redis.info(**route)
        config: Any = {}
        if self._reads_config and info.get("aof_enabled"):
            try:
                config = await self._redis.config_get("*appendfsync*", **route)
            except ResponseError:
                self._reads_config = False  # asking again would only fill the server's log of denials
        return Server.described_by(info, config)
