"""What a catalog says about a NATS connector, its requests and its subscriptions."""

import re

from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.specs import Payload, server_url

SUBJECT_TOKEN = r"[^\s.*>\x00-\x1f\x7f]+"


class NatsSettings(Spec):
    url: str | tuple[str, ...]  # one server, or a cluster's
    ca_file: str | None = None

    def __post_init__(self) -> None:
        for url in self.urls or [""]:
            server_url(url, "nats", "tls")

    @property
    def urls(self) -> list[str]:
        return [self.url] if isinstance(self.url, str) else list(self.url)


class NatsRequest(Payload):
    request: str | None = None
    publish: str | None = None
    jetstream: bool = False  # wait until a stream has stored what is published
    headers: JsonObject = {}


class NatsSubscription(Spec):
    subscribe: str
    stream: str | None = None  # the name of a JetStream stream

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"(({SUBJECT_TOKEN}|\*)\.)*({SUBJECT_TOKEN}|\*|>)", self.subscribe):
            raise ValueError("'subscribe' is words joined by dots. * stands for one, and a last > for the rest.")
        if self.stream is not None and not re.fullmatch(SUBJECT_TOKEN, self.stream):
            raise ValueError("'stream' is one word, with no dot or wildcard.")
