"""What a catalog says about a NATS connector, its requests and its subscriptions."""

import re

from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.specs import Payload, server_url

SUBJECT_TOKEN = r"[^\s.*>\x00-\x1f\x7f]+"


class NatsSettings(Spec):
    url: str | tuple[str, ...]
    """One server or a list of them, as `nats://` or `tls://`."""
    ca_file: str | None = None
    """A private CA to trust."""

    def __post_init__(self) -> None:
        for url in self.urls or [""]:
            server_url(url, "nats", "tls")

    @property
    def urls(self) -> list[str]:
        return [self.url] if isinstance(self.url, str) else list(self.url)


class NatsRequest(Payload):
    request: str | None = None
    """A subject to ask on. The result is the reply, parsed if it is JSON. A `Nats-Service-Error-Code` header makes
    the reply a failure."""
    publish: str | None = None
    """A subject to publish to, for an action. It succeeds once the server has the message, whether or not anyone
    listens."""
    jetstream: bool = False
    """With `publish`, succeeds only once a stream has stored the message. The idempotency key is sent as
    `Nats-Msg-Id`."""
    headers: JsonObject = {}
    """The message's headers."""


class NatsSubscription(Spec):
    subscribe: str
    """The subject to subscribe to, which may have wildcards."""
    stream: str | None = None
    """The JetStream stream that holds the subject."""

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"(({SUBJECT_TOKEN}|\*)\.)*({SUBJECT_TOKEN}|\*|>)", self.subscribe):
            raise ValueError("'subscribe' is words joined by dots. * stands for one, and a last > for the rest.")
        if self.stream is not None and not re.fullmatch(SUBJECT_TOKEN, self.stream):
            raise ValueError("'stream' is one word, with no dot or wildcard.")
