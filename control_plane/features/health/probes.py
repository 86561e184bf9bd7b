"""Runs every connector's health probe on one replica, and tells which connectors are down.

A verdict is addressed to the digest of its connector's entry, so that correcting the entry ends it at once.
"""

import asyncio
import contextlib
import time
from typing import NamedTuple

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Credential
from agent_reach.core.resilience.breaker import shows_upstream_up
from control_plane.features.health.query import Query
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.following import follow_catalog
from control_plane.features.registry.pauses import PAUSES
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror

OUTAGES = "reach:{health}:outages"


class Finding(NamedTuple):
    up: bool | None  # None if the probe showed nothing
    reason: str = ""  # never quotes a reply, which has passed no allowlist


class Probe(Query):
    async def send(self, credential: Credential | None) -> Finding:
        try:
            await self.result(credential)
        except TimeoutError:
            return Finding(False, f"no answer came within {self.timeout:g} s")
        except Failure as failure:
            return _finding(failure)
        return Finding(True)


def _finding(failure: Failure) -> Finding:
    """A probe that is itself turned away, for its credential, its path or its rate, must not take a connector down."""
    if failure.reply is None:
        return Finding(shows_upstream_up(failure), failure.message.rstrip("."))
    status = failure.reply.status
    if 200 <= status < 300:
        return Finding(False, "its answer did not meet success_when")
    return Finding(None if status == 429 or shows_upstream_up(failure) else False, f"it answered {status}")


class Outage(msgspec.Struct):
    entry: str  # the digest of the connector's catalog entry
    reason: str


def current_outages(recorded: dict[str, Outage], version: Version) -> list[tuple[str, Outage]]:
    entries = version.document["connectors"]
    return [(name, outage) for name, outage in recorded.items() if outage.entry == digest(entries.get(name))]


class Health:
    def __init__(self, redis: Redis, bus: Bus, registry: Registry, vault: Vault, inbox: Inbox) -> None:
        self.outages = Mirror(redis, bus, OUTAGES, Outage)
        self._redis, self._registry, self._vault, self._inbox = redis, registry, vault, inbox
        self._counters = Counters(redis)

    def outages_for(self, agent: str) -> bytes:
        connectors = self._registry.current.slice_for(agent)["connectors"]
        return msgspec.json.encode([(name, o.entry, o.reason) for name, o in self.current() if name in connectors])

    def notes(self) -> list[str]:
        return [f"The connector {name} is down: {outage.reason}." for name, outage in self.current()]

    def current(self) -> list[tuple[str, Outage]]:
        return current_outages(self.outages.values, self._registry.current)

    async def keep_probing(self) -> None:
        """A catalog change restarts only the probes that it bears on."""
        await follow_catalog(self._registry, _probed, self._probe)

    async def _probe(self, version: Version, name: str) -> None:
        spec, entry = version.catalog.connectors[name].health, digest(version.document["connectors"][name])
        assert spec is not None
        probe, failures = Probe(version.catalog, spec.capability, spec.params, self._counters), 0
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(probe.connector.close)
            while True:
                due = time.monotonic() + spec.every.seconds
                with contextlib.suppress(RedisError):
                    if finding := await self._ask(probe, name, version.catalog.connectors[name].credential):
                        failures = failures + 1 if finding.up is False else 0
                        if not 0 < failures < spec.failures:
                            await self._record(name, entry, finding)
                await asyncio.sleep(due - time.monotonic())

    async def _ask(self, probe: Probe, name: str, credential_name: str | None) -> Finding | None:
        """The probe's finding, or None if a pause or a limit keeps the probe from being sent."""
        try:
            credential = await self._vault.credential(credential_name) if credential_name else None
        except ValueError as error:
            return Finding(None, str(error))
        if await self._redis.hexists(PAUSES, f"connector:{name}") or not await probe.take_permits():
            return None
        return await probe.send(credential)

    async def _record(self, name: str, entry: str, finding: Finding) -> None:
        known = self.outages.values.get(name)
        if finding.up is False:
            outage = Outage(entry, f"its health probe fails ({finding.reason})")
            if outage != known:
                await self.outages.put(name, outage)
                await self._inbox.post("health", name, f"{name} is down: {outage.reason}.")
            return
        if known:
            await self.outages.remove(name)
            await self._inbox.post("health", name, f"{name} was down, and is in use again.")
        if finding.up is None:
            await self._inbox.post("probe", name, f"The health probe shows nothing: {finding.reason}.")


def _probed(version: Version) -> dict[str, str]:
    """The name of each connector that has a probe, by a digest of all that the probe is made from."""
    connectors, capabilities = version.document["connectors"], version.document["capabilities"]
    return {
        digest([name, connectors[name], capabilities[spec.health.capability]]): name
        for name, spec in version.catalog.connectors.items()
        if spec.health
    }
