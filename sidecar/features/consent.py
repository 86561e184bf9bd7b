"""Waits, for `reach.wait`, until an end user has answered a link at which to connect their account."""

from agent_reach.v1 import accounts_pb2 as pb
from agent_reach.v1.accounts_pb2_grpc import AccountsStub
from sidecar.features.credentials.renewal import holder_of
from sidecar.features.handles import Handles
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Result, Unfinished

WAIT_AT_A_TIME = 1.0  # so that a sidecar that is shutting down is not kept waiting

_MEANINGS = {
    "connected": "The account is connected. Make the same call again.",
    "declined": "The user chose not to connect the account. Go on without it, unless they ask again.",
    "failed": "The account could not be connected, and the operator has been told why. Go on without it.",
    "expired": "The link has expired. Making the call again gives a new one, if it is still needed.",
}


class Consents:
    def __init__(self, link: Link, handles: Handles) -> None:
        self._link, self._handles = link, handles
        self._stub = AccountsStub(link.channel)

    async def follow(self, call: Call, handle: str) -> Result:
        async def look() -> str | None:
            timeout_ms = int(max(min(call.time_left, WAIT_AT_A_TIME), 0) * 1000)
            request = pb.AwaitConsentRequest(id=handle.partition("-")[2], holder=holder_of(call), timeout_ms=timeout_ms)
            state = (await self._link.retry(self._stub.AwaitConsent, request)).state
            return state if state in _MEANINGS else None

        if state := await self._handles.wait(call, look):
            return Result({"state": state}, summary=_MEANINGS[state])
        return Unfinished.of("The user has not answered yet.", "See that they have the link.", handle, state="pending")
