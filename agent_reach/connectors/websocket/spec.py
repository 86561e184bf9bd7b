"""What a catalog says about a WebSocket connector, its requests and its subscriptions."""

from agent_reach.catalog.scalars import Condition, Expression
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.specs import Payload, server_url


class WebSocketSettings(Spec):
    url: str
    """The server's `ws://` or `wss://` address."""
    headers: dict[str, str] = {}
    """Headers to send with the handshake."""
    subprotocols: tuple[str, ...] = ()
    """Subprotocols to offer in the handshake."""
    ca_file: str | None = None
    """A private CA to trust."""
    id_field: str | None = None
    """The key under which the sidecar numbers each message, so that it can match replies to requests."""
    reply_id: Expression | None = None
    """An expression for where a reply has that number, such as `body.reply_to`. By default it is under the same key."""
    max_connections: Positive = 32
    """The most connections at once, when there is no `id_field`."""
    max_message_bytes: Positive = 16 << 20
    """The largest message from the server."""

    def __post_init__(self) -> None:
        server_url(self.url, "ws", "wss")
        check_headers(self.headers)
        if self.reply_id and not self.id_field:
            raise ValueError("`reply_id` needs `id_field`.")


class WebSocketRequest(Payload):
    reply_when: Condition | None = None
    """A condition that picks out the reply from greetings and progress messages, such as `{body.type: result}`."""


class WebSocketSubscription(Spec):
    send: tuple[Json, ...] = ()
    """Messages to send each time the connection opens. Text is sent as it is, and anything else as JSON."""
