"""The WebSocket connector.

With `id_field`, all calls share one connection, and a reply is known by its id. Without it nothing ties a message to a
request, so each call has a connection to itself: a late or second reply must never reach the next caller.
"""

from operator import methodcaller
from typing import TYPE_CHECKING

from agent_reach.catalog.model import Capability
from agent_reach.common.problems import mistake
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.keeping import Ping, Pool, Shared
from agent_reach.connectors.masking import masked
from agent_reach.connectors.websocket.spec import WebSocketRequest, WebSocketSettings
from agent_reach.replies.reply import Reply
from agent_reach.templates import compile_value

if TYPE_CHECKING:
    from agent_reach.connectors.websocket.connection import Conversation


class WebSocketConnector(Connector[WebSocketSettings, WebSocketRequest]):
    Settings = WebSocketSettings
    Request = WebSocketRequest
    verbatim = frozenset({"reply_when"})

    def __init__(self, name: str, settings: WebSocketSettings) -> None:
        super().__init__(name, settings)
        ping: Ping[Conversation] = methodcaller("ping")
        size = settings.max_connections
        self._connections = Shared(self._open, ping) if settings.id_field else Pool(self._open, size, ping)

    async def _open(self, credential: Credential | None) -> "Conversation":
        module = await import_extra("agent_reach.connectors.websocket.connection", extra="websocket")
        socket = await module.open_websocket(self.settings, credential)
        conversation: Conversation = module.Conversation(socket, self.settings)
        return conversation

    def prepare(self, capability: Capability, request: WebSocketRequest) -> Send:
        request.exactly_one_of("json", "text")
        id_field = self.settings.id_field
        if id_field and not isinstance(request.json, dict):
            raise mistake(f"The connector adds {id_field!r} to each message, so `json` must be a map.")
        payload, fields = request.compile(), compile_value(request.json)

        async def send(attempt: Attempt) -> Reply:
            message = fields(attempt.scope) if id_field else payload(attempt.scope)
            async with Exchange(self, attempt) as exchange, self._connections.use(attempt.credential) as conversation:
                exchange.may_have_effect = True
                return await conversation.ask(message, request.reply_when)

        return masked(send)

    async def close(self) -> None:
        await self._connections.close()
