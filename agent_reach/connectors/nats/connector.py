"""The NATS connector: request and reply, and publishing, on one shared connection."""

import re
from typing import TYPE_CHECKING

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json, as_text, preview
from agent_reach.common.failure import Effect, invalid_params
from agent_reach.common.problems import mistake
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange, reported
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.http.fields import check_headers, header_value
from agent_reach.connectors.keeping import Shared
from agent_reach.connectors.masking import masked
from agent_reach.connectors.nats.spec import SUBJECT_TOKEN, NatsRequest, NatsSettings
from agent_reach.replies.reply import Reply
from agent_reach.templates import Text, compile_value

if TYPE_CHECKING:
    from agent_reach.connectors.nats.connection import NatsConnection

_is_token = re.compile(SUBJECT_TOKEN).fullmatch
MAX_SUBJECT_BYTES = 2048  # at about twice this, the server drops the connection that all calls share


class NatsConnector(Connector[NatsSettings, NatsRequest]):
    Settings = NatsSettings
    Request = NatsRequest

    def __init__(self, name: str, settings: NatsSettings) -> None:
        super().__init__(name, settings)
        self._connection = Shared(self._open, lambda connection: connection.ping())

    async def _open(self, credential: Credential | None) -> "NatsConnection":
        module = await import_extra("agent_reach.connectors.nats.connection", extra="nats")
        connection: NatsConnection = module.NatsConnection(self.name)
        await connection.open(self.settings, credential)
        return connection

    def prepare(self, capability: Capability, request: NatsRequest) -> Send:
        subject = _subject(capability, request)
        check_headers(request.headers)
        payload, render_headers = request.compile(), compile_value(request.headers)

        async def send(attempt: Attempt) -> Reply:
            address, data = subject.render(attempt.scope, _token), payload(attempt.scope)
            if len(address.encode()) > MAX_SUBJECT_BYTES:
                raise invalid_params(f"A subject is at most {MAX_SUBJECT_BYTES} bytes.")
            given = render_headers(attempt.scope).items()
            headers = {name: header_value(name, as_text(value)) for name, value in given if value is not None}
            if request.jetstream and attempt.idempotency_key:
                headers.setdefault("Nats-Msg-Id", header_value("idempotency_key", attempt.idempotency_key))
            async with Exchange(self, attempt) as exchange, self._connection.use(attempt.credential) as connection:
                connection.check_size(data, headers)
                exchange.may_have_effect = True
                if request.publish and not request.jetstream:
                    return await connection.publish(address, data, headers, attempt.timeout)
                reply = await connection.request(address, data, headers, attempt.timeout)
            return self._stored(reply) if request.jetstream else reply

        return masked(send)

    def _stored(self, reply: Reply) -> Reply:
        match reply.body:
            case {"error": {"description": str(description), "code": code}}:
                raise reported(self.name, description, Effect.NONE if code == 400 else Effect.UNKNOWN)
            case {"stream": _, "seq": _}:
                return reply
        raise reported(self.name, "something other than a stream answered", Effect.UNKNOWN)

    async def close(self) -> None:
        await self._connection.close()


def _subject(capability: Capability, request: NatsRequest) -> Text:
    request.exactly_one_of("request", "publish")
    key = "request" if request.publish is None else "publish"
    if key == "publish" and not capability.is_action:
        raise mistake("Publishing is an action. Write `kind: action`.", key)
    if key == "request" and request.jetstream:
        raise mistake("This goes with `publish`. Remove it.", "jetstream")
    source = getattr(request, key)
    if not all(map(_is_token, source.split("."))):
        raise mistake("A subject is words joined by dots, with no space or wildcard.", key)
    return Text(source)


def _token(value: Json) -> str:
    text = as_text(value)
    if not _is_token(text) or text.startswith(("$", "_INBOX")):
        raise invalid_params(f"{preview(text)} is not one word of a subject, with no '.', '*', '>' or first '$'.")
    return text
