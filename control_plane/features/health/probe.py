"""One connector's health probe: a query that takes its permits like any other, and the verdict on its reply."""

from typing import NamedTuple

from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Credential
from agent_reach.core.resilience.breaker import shows_upstream_up
from control_plane.features.health.query import Query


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
