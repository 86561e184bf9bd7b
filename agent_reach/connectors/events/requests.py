"""A subscription's `request`, for each kind of connector that is a source of events."""

import re

from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.http.spec import HttpRequest

_WORD = r"[^\s.*>\x00-\x1f\x7f]+"


class WebhookRequest(Spec):
    pass


class NatsSubscription(Spec):
    subscribe: str
    stream: str | None = None  # of JetStream

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"(({_WORD}|\*)\.)*({_WORD}|\*|>)", self.subscribe):
            raise ValueError("'subscribe' is words joined by dots. * stands for one, and a last > for the rest.")
        if self.stream is not None and not re.fullmatch(_WORD, self.stream):
            raise ValueError("'stream' is one word, with no dot or wildcard.")


class WebSocketSubscription(Spec):
    send: tuple[Json, ...] = ()  # after each connecting; text as it is, and anything else as JSON


class ServerSentEvents(Spec):
    path: str = ""
    query: JsonObject = {}
    headers: JsonObject = {}

    def __post_init__(self) -> None:
        check_headers(self.headers)

    @property
    def http(self) -> HttpRequest:
        return HttpRequest(path=self.path, query=self.query, headers=self.headers)


REQUESTS: dict[str, type[Spec]] = {
    "webhook": WebhookRequest,
    "nats": NatsSubscription,
    "websocket": WebSocketSubscription,
    "http": ServerSentEvents,
}
