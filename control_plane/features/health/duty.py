"""Runs every connector's probe on one replica, and pushes what is down to the sidecars that use it.

A verdict is addressed to the digest of its connector's entry, so that correcting the entry ends it at once.
"""

import asyncio
import contextlib
import time

import msgspec
from redis.exceptions import RedisError

from agent_reach.common.exact_json import digest
from control_plane.app.core import Core
from control_plane.features.health.probe import Finding, Probe
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.following import follow_catalog
from control_plane.features.registry.store import PAUSES
from control_plane.features.registry.version import Version
from control_plane.state.mirror import Mirror

OUTAGES = "reach:{health}:outages"


class Outage(msgspec.Struct):
    entry: str  # the digest
    reason: str


def current_outages(recorded: dict[str, Outage], version: Version) -> list[tuple[str, Outage]]:
    entries = version.document["connectors"]
    return [(name, outage) for name, outage in recorded.items() if outage.entry == digest(entries.get(name))]


async def install(core: Core) -> None:
    health = Health(core)
    core.fleet.add_topic("health", health.outages_for)
    core.fleet.status_notes.append(health.notes)
    core.duties.run("health", health.keep_probing)


class Health:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._counters = Counters(core.redis)
        self._outages = Mirror(core.redis, core.bus, OUTAGES, Outage)
        for listeners in (self._outages.listeners, core.registry.listeners):
            listeners.append(lambda: core.fleet.changed("health"))

    def outages_for(self, agent: str) -> bytes:
        connectors = self._core.registry.current.slice_for(agent)["connectors"]
        return msgspec.json.encode([(name, o.entry, o.reason) for name, o in self._current() if name in connectors])

    def notes(self) -> list[str]:
        return [f"The connector {name} is down: {outage.reason}." for name, outage in self._current()]

    def _current(self) -> list[tuple[str, Outage]]:
        return current_outages(self._outages.values, self._core.registry.current)

    async def keep_probing(self) -> None:
        """A catalog change restarts only the probes that it bears on."""
        await follow_catalog(self._core.registry, _probed, self._probe)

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
        """None if it may not be sent just now."""
        try:
            credential = await self._core.vault.credential(credential_name) if credential_name else None
        except ValueError as error:
            return Finding(None, str(error))
        if await self._core.redis.hexists(PAUSES, f"connector:{name}") or not await probe.take_permits():
            return None
        return await probe.send(credential)

    async def _record(self, name: str, entry: str, finding: Finding) -> None:
        known = self._outages.values.get(name)
        if finding.up is False:
            outage = Outage(entry, f"its health probe fails ({finding.reason})")
            if outage != known:
                await self._outages.put(name, outage)
                await self._core.inbox.post("health", name, f"{name} is down: {outage.reason}.")
            return
        if known:
            await self._outages.remove(name)
            await self._core.inbox.post("health", name, f"{name} was down, and is in use again.")
        if finding.up is None:
            await self._core.inbox.post("probe", name, f"The health probe shows nothing: {finding.reason}.")


def _probed(version: Version) -> dict[str, str]:
    """The name of each connector that has a probe, by a digest of all that the probe is made from."""
    connectors, capabilities = version.document["connectors"], version.document["capabilities"]
    return {
        digest([name, connectors[name], capabilities[spec.health.capability]]): name
        for name, spec in version.catalog.connectors.items()
        if spec.health
    }
