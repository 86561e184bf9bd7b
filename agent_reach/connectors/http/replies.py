"""From what was received to a `Reply`."""

from collections.abc import Iterator, Mapping
from itertools import filterfalse

from agent_reach.common.exact_json import Json, preview
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.connectors.http import decoding, soap
from agent_reach.connectors.http.client import Received
from agent_reach.connectors.http.decoding import decode, media_type
from agent_reach.connectors.http.signing import Signer
from agent_reach.connectors.http.spec import HttpRequest
from agent_reach.core.limits import footprint
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import reserve_to_decode

_WEIGHINGS = {"json": footprint.of_json, "xml": footprint.of_xml}


class ReplyHeaders(Mapping[str, str]):
    """A reply's headers, each read when it is asked for."""

    __slots__ = ("_received", "_signer")

    def __init__(self, received: Received, signer: Signer | None) -> None:
        self._received = received
        self._signer = signer

    def __getitem__(self, name: str) -> str:
        if not (value := self._received.header(name)):
            raise KeyError(name)
        return self._signer.mask(value, name=name) if self._signer else value

    def __iter__(self) -> Iterator[str]:
        names = filter(self._received.header, self._received.header_names())
        return filterfalse(self._signer.is_in_lower_case, names) if self._signer else names

    def __len__(self) -> int:
        return sum(1 for _ in self)


class ReplyReader:
    def __init__(self, upstream: str, max_bytes: int, request: HttpRequest, status_decides: bool) -> None:
        self._upstream = upstream
        self._max_bytes = max_bytes
        self._request = request
        accepted = next((str(value) for name, value in request.headers.items() if name.lower() == "accept"), "")
        self._wants_pages = request.reply in ("text", "binary") or "html" in accepted
        # If only the body can tell success, one that cannot be read leaves the outcome open.
        self.effect = Effect.APPLIED if status_decides else Effect.UNKNOWN

    async def reserve(self, received: Received) -> None:
        """Waits until there is memory to `read` the reply."""
        content_type = received.header("content-type")
        kind = self._request.reply or (media_type(content_type)[0] if content_type else "json")
        weigh = _WEIGHINGS.get(kind) if len(received.data) <= self._max_bytes else None
        try:
            await reserve_to_decode(received.data, weigh or footprint.of_text)
        except Failure as failure:
            if 200 <= received.status < 300:
                failure.effect = self.effect
                raise
            received.data = b""  # the status says what happened

    def read(self, received: Received, signer: Signer | None) -> Reply:
        succeeded, content_type = 200 <= received.status < 300, received.header("content-type")
        if signer:
            content_type = signer.mask_text(content_type)  # results and errors quote it, and its charset in lower case
        if not (succeeded and self._wants_pages) and decoding.is_html_page(received.data, content_type):
            title = decoding.title_of(signer.mask_bytes(received.data) if signer else received.data)
            reply = Reply(
                signer.mask_text(title, is_error=True) if signer else title,
                received.status,
                ReplyHeaders(received, signer),
            )
            if succeeded:
                raise self._unexpected_page(reply)
            return reply
        try:
            body = self._body(received.data, content_type, received.status, signer)
        except Failure:
            if succeeded:
                raise
            body = None  # the status says what happened
        reply = Reply(body, received.status, ReplyHeaders(received, signer))
        return soap.unwrapped(reply) if self._request.soap else reply

    def _body(self, data: bytes, content_type: str, status: int, signer: Signer | None) -> Json:
        if len(data) > self._max_bytes:
            message = (
                f"{self._upstream} answered {status}, but its reply is over the limit of {self._max_bytes:,} bytes."
            )
            raise Failure(Code.TOO_LARGE, message, "Ask for less at a time.", effect=self.effect)
        try:
            body = decode(data, content_type, self._request)
        except ValueError as error:
            message = f"{self._upstream} answered {status}, but its reply cannot be read: {error}."
            message = signer.mask_text(message) if signer else message
            raise Failure(Code.UPSTREAM_ERROR, message, "Tell the operator.", effect=self.effect) from None
        return signer.mask(body, is_error=status >= 400) if signer else body

    def _unexpected_page(self, reply: Reply) -> Failure:
        title = f": {preview(reply.body, 200)}" if reply.body else ""
        message = f"{self._upstream} answered {reply.status} with a web page in place of data{title}."
        advice = "Tell the operator. If a page is what is wanted, its request needs 'reply: text'."
        return Failure(Code.UPSTREAM_ERROR, message, advice, effect=Effect.UNKNOWN, reply=reply)
