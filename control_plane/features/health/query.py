"""A query that the control plane makes itself, for the whole fleet. It takes its permits like any other."""

import asyncio
import secrets

from agent_reach.catalog.model import Catalog
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.connectors.base import Attempt, Credential
from agent_reach.connectors.registry import create_connector, mapped, prepare_request
from agent_reach.core.limits.account import MAX_LIFE
from agent_reach.core.limits.rules import limits_of
from agent_reach.core.params.intake import Intake
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.templates import scope_of
from control_plane.features.limits.counters import Counters, Refused, Want

DEFAULT_TIMEOUT = 10.0


class Query:
    def __init__(self, catalog: Catalog, name: str, params: JsonObject, counters: Counters) -> None:
        query = catalog.capabilities[name]
        assert query.connector is not None
        self.connector = create_connector(query.connector, catalog.connectors[query.connector])
        self.timeout = query.timeout.seconds if query.timeout else DEFAULT_TIMEOUT
        self._send = mapped(query, prepare_request(self.connector, query))
        self._classifier = ResponseClassifier(query.connector, query.response)
        self._scope = scope_of(Intake(query).checked(params), {})
        self._wants = [Want(limit, limit.stem, 1) for limit in limits_of(catalog, "", name, ()) if limit.per is None]
        self._counters = counters

    async def take_permits(self) -> bool:
        if not self._wants:
            return True
        granted = await self._counters.lease(f"/{secrets.token_hex(8)}", self._wants, 1, int(MAX_LIFE * 1000))
        return bool(granted) and not isinstance(granted, Refused)

    async def result(self, credential: Credential | None) -> Json:
        """The query's result, which has passed no allowlist. Raises `Failure` or `TimeoutError`."""
        async with asyncio.timeout(self.timeout):
            return self._classifier.result_of(await self._send(Attempt(self._scope, self.timeout, credential)))
