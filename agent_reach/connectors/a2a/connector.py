"""The A2A connector. The catalog names the endpoint, so that no agent card can send a credential elsewhere."""

import uuid
from decimal import Decimal
from typing import Any, Literal

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.http.client import HttpClient
from agent_reach.connectors.http.spec import HttpSettings, Tls
from agent_reach.connectors.http.urls import parse_url
from agent_reach.connectors.masking import masked
from agent_reach.replies.reply import Reply
from agent_reach.templates import compile_value

REMOTE = "agent_reach.connectors.a2a.remote"


class A2aSettings(Spec):
    url: str
    """The agent's endpoint, as its card gives it."""
    binding: Literal["JSONRPC", "HTTP+JSON"] = "JSONRPC"
    """`JSONRPC` or `HTTP+JSON`."""
    version: str = "1.0"
    """The protocol's version: 1.0 or 0.3."""
    tenant: str = ""
    """The tenant to name in each request."""
    ca_file: str | None = None
    """A private CA to trust."""
    max_reply_bytes: Positive = 16 * 2**20
    """The largest reply."""


class A2aRequest(Spec):
    operation: Literal["send", "get", "cancel"] = "send"
    """`send`, `get` or `cancel`."""
    text: str | None = None
    """The message's text, with placeholders."""
    data: Json = None
    """The message's structured data, with placeholders."""
    task: str | None = None
    """The task to continue, get or cancel, usually a placeholder."""
    conversation: str | None = None
    """The conversation to continue, which A2A calls the context id. It is usually a placeholder."""

    def __post_init__(self) -> None:
        if self.operation == "send" and self.text is None and self.data is None:
            raise ValueError("Say what is sent: add 'text', 'data' or both.")
        if self.operation != "send" and self.task is None:
            raise ValueError(f"Say which task to {self.operation}: add 'task'.")


class A2aConnector(Connector[A2aSettings, A2aRequest]):
    Settings = A2aSettings
    Request = A2aRequest
    verbatim = frozenset({"operation"})

    def __init__(self, name: str, settings: A2aSettings) -> None:
        super().__init__(name, settings)
        parse_url(settings.url, "url")
        http = HttpSettings(settings.url, tls=Tls(settings.ca_file), max_reply_bytes=settings.max_reply_bytes)
        self.client = HttpClient(http)
        self._remote: Any = None

    def prepare(self, capability: Capability, request: A2aRequest) -> Send:
        templates = {key: getattr(request, key) for key in ("text", "data", "task", "conversation")}
        render = compile_value({key: template for key, template in templates.items() if template is not None})

        async def send(attempt: Attempt) -> Reply:
            fields = {key: value for key, value in render(attempt.scope).items() if value is not None}
            if request.operation == "send" and not fields.keys() & {"text", "data"}:
                raise invalid_params("The message is empty.")
            if request.operation != "send" and not fields.get("task"):
                raise invalid_params("The task's id is missing.")
            if (number := inexact_number(fields.get("data"))) is not None:
                raise invalid_params(f"A2A would round the number {exact_json.preview(number)}. Send it as text.")
            fields["id"] = attempt.idempotency_key or str(uuid.uuid4())
            self._remote = self._remote or await import_extra(REMOTE, extra="a2a")
            reply: Reply = await self._remote.Request(self, attempt, capability.is_action).make(
                request.operation, fields
            )
            return reply

        return masked(send)

    async def close(self) -> None:
        await self.client.close()


def inexact_number(value: Json) -> Json:
    """The first number that a 64-bit float, which is all that A2A's data has, would change. None if there is none."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return next((number for number in map(inexact_number, members) if number is not None), None)
    if isinstance(value, int | Decimal) and not exact_json.fits_float(value):
        return value
    return None
