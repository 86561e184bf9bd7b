"""What a catalog says about a WebSocket connector, its requests and its subscriptions."""

from agent_reach.catalog.scalars import Condition, Expression
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.specs import Payload, server_url


class WebSocketSettings(Spec):
    url: str
    headers: dict[str, str] = {}
    subprotocols: tuple[str, ...] = ()
    ca_file: str | None = None
    id_field: str | None = None  # the key of a request that is given a number, which its reply repeats
    reply_id: Expression | None = None  # where a reply has that number, if not under the same key
    max_connections: Positive = 32  # without `id_field`
    max_message_bytes: Positive = 16 << 20

    def __post_init__(self) -> None:
        server_url(self.url, "ws", "wss")
        check_headers(self.headers)
        if self.reply_id and not self.id_field:
            raise ValueError("`reply_id` needs `id_field`.")


class WebSocketRequest(Payload):
    reply_when: Condition | None = None  # other messages, such as a greeting or progress, are passed over


class WebSocketSubscription(Spec):
    send: tuple[Json, ...] = ()  # after each connecting; text as it is, and anything else as JSON
