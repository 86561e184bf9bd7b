"""Keeps every source connected, on one replica. A catalog change restarts only the sources that it bears on."""

import asyncio
import logging
import time
from contextlib import suppress

from redis.exceptions import RedisError

from agent_reach.catalog.model import ConnectorSpec
from agent_reach.common.clock import backoff
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.connectors.credentials import Delivery, fingerprint
from agent_reach.connectors.exchange import CredentialRefusedError, reason_of
from agent_reach.connectors.extras import import_extra
from control_plane.features.inbox.inbox import notice_id
from control_plane.features.queues.messages import queue_of
from control_plane.features.registry.following import follow_catalog
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.features.sources.ingest import Ingester, Source, SourceContext
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault

FIRST_WAIT, LONGEST_WAIT = 0.25, 30.0
STEADY_AFTER = 1.0  # a connection that worked for so long starts the backoff over
FAILURES_BEFORE_NOTICE = 3
NOTICE = "source"

log = logging.getLogger(__name__)


async def keep_listening(context: SourceContext, registry: Registry) -> None:
    await follow_catalog(registry, _sources, lambda version, name: _Listener(context, version, name).run())


def webhook_problems(version: Version, vault: Vault, *, is_served: bool) -> list[str]:
    """Why webhook connectors receive nothing."""
    problems = []
    for name, connector in version.catalog.connectors.items():
        if connector.kind == "webhook":
            try:
                vault.peek_secret(connector.settings.signature.secret)
            except SecretError as error:
                problems += [] if error.delivery.transient else [f"The webhook {name} is disabled: {error}."]
            if not is_served:
                problems.append(f"The webhook {name} receives nothing: the control plane has no --webhook-listen.")
    return problems


def _sources(version: Version) -> dict[str, str]:
    """The name of each subscription that has something to listen to, by a digest of all that it is made from."""
    catalog, entries = version.catalog, version.document["capabilities"]
    sources = {}
    for name, capability in catalog.capabilities.items():
        if capability.kind != "subscription":
            continue
        if capability.events.schedule:
            sources[digest([name, entries[name]])] = name
        elif (
            (asking := poll.capability if (poll := capability.events.poll) else name) in catalog.capabilities
            and (connector := catalog.capabilities[asking].connector) in catalog.connectors
            and catalog.connectors[connector].kind != "webhook"
        ):
            sources[digest([name, entries[name], entries[asking], version.document["connectors"][connector]])] = name
    return sources


class _Listener:
    def __init__(self, context: SourceContext, version: Version, name: str) -> None:
        self._context, self._name, self._ingester = context, name, Ingester(context, version, name)
        poll, schedule = self._ingester.capability.events.poll, self._ingester.capability.events.schedule
        if schedule:
            self._connector = ConnectorSpec("schedule", schedule)
            self._kind, self._origin = "schedule", digest(version.document["capabilities"][name]["events"]["schedule"])
        else:
            asking = version.catalog.capabilities[poll.capability if poll else name]
            self._connector = version.catalog.connectors[str(asking.connector)]
            self._kind = "poll" if poll else self._connector.kind
            asked = poll and [poll.params, str(poll.key)]
            self._origin = digest([self._kind, asking.connector, asking.request, asked])
        self._source: Source | None = None
        self._delivery = Delivery()

    async def run(self) -> None:
        failures, rejected = 0, ""
        while True:
            started, self._source = time.monotonic(), None
            try:
                await self._listen(rejected)
                error: Exception = ConnectionError("the server ended the stream")
            except Exception as raised:
                error = raised
            source: Source | None = self._source
            if source and source.working and time.monotonic() - started > STEADY_AFTER:
                failures = 0
            failures += 1
            rejected = fingerprint(source.credential.secret) if source and source.credential and _refused(error) else ""
            await self._report(error, failures)
            await asyncio.sleep(backoff(failures, FIRST_WAIT, LONGEST_WAIT, at_least=source.retry if source else 0))

    async def _listen(self, rejected: str) -> None:
        module = await import_extra(f"control_plane.features.sources.{self._kind}", extra=self._kind)
        name = self._connector.credential
        credential = await self._context.vault.credential(name, rejected) if name else None
        self._delivery = Delivery(credential).replacing(self._delivery)
        stored = await self._context.queues.position(queue_of(self._name))
        self._source = source = Source(self._ingester, self._origin, stored, self._connector.settings, self._delivery)
        recovering = asyncio.create_task(self._withdraw_notice(source))
        try:
            await module.listen(source)
        finally:
            recovering.cancel()

    async def _withdraw_notice(self, source: Source) -> None:
        await asyncio.sleep(STEADY_AFTER)
        while not source.working:
            await asyncio.sleep(STEADY_AFTER)
        with suppress(RedisError):
            await self._context.inbox.dismiss(notice_id(NOTICE, self._name))

    async def _report(self, error: Exception, failures: int) -> None:
        if not isinstance(error, (OSError, ValueError, Failure, RedisError)):
            log.error("The source of %s crashed", self._name, exc_info=error)
        if failures >= FAILURES_BEFORE_NOTICE:
            with suppress(RedisError):
                await self._context.inbox.post(NOTICE, self._name, f"Its source keeps failing: {_reason(error)}.")


def _refused(error: Exception) -> bool:
    reply = error.reply if isinstance(error, Failure) else None
    return isinstance(error, CredentialRefusedError) or bool(reply and reply.status == 401)


def _reason(error: Exception) -> str:
    """Why a source failed. The text never quotes a reply, which has passed no allowlist."""
    if isinstance(error, Failure):
        return f"it answered {error.reply.status}, which is no result" if error.reply else error.message.rstrip(".")
    if isinstance(error, CredentialRefusedError):
        return "it refuses the credential"
    if isinstance(error, OSError):
        return reason_of(error)
    return str(error) if isinstance(error, ValueError) else type(error).__name__
