"""The SDK's client without the network: the same messages, handed straight to the service."""

from typing import Any, Unpack

from agent_reach.common.discovery import Listing, Resolution
from agent_reach.common.wire import DEFAULT_MESSAGE_BYTES
from agent_reach.sdk.client import CallOptions
from agent_reach.sdk.discovery import listing_in
from agent_reach.sdk.outcome import Outcome
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.api.service import SidecarService
from sidecar.core import Core


class InsideClient:
    def __init__(self, core: Core, service: SidecarService) -> None:
        self._resolver, self._service = core.resolver, service

    async def call(self, capability: str, params: str, /, **options: Any) -> Outcome:
        message = pb.Call(capability=capability, params_json=params, **options)
        return Outcome(await self._service.answer(message, DEFAULT_MESSAGE_BYTES))

    async def resolve(self, intent: str, /, **options: Unpack[CallOptions]) -> Resolution:
        return await self._resolver.resolve(intent, run_id=options.get("run_id", ""), context=options.get("context"))

    async def capabilities(self, *, at_most: int, changed_from: str) -> Listing:
        request = pb.ListRequest(at_most=at_most, changed_from=changed_from)
        return listing_in(await self._service.listings.answer(request))
