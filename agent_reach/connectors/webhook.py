"""The webhook connector, and its signatures. It sends nothing: the control plane receives for it, at /hooks/<name>."""

import base64
import hmac
from collections.abc import Mapping
from typing import Literal

from agent_reach.catalog.credentials import SecretSource
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Spec
from agent_reach.connectors.base import Connector, Send

TOLERANCE = 300  # seconds by which a signed time may be off

_USUAL_HEADERS = {"standard": "webhook-signature", "stripe": "stripe-signature", "slack": "x-slack-signature"}


class Signature(Spec):
    """How a sender signs its requests, always with HMAC-SHA256."""

    secret: SecretSource
    """The source of the signing secret."""
    scheme: Literal["body", "standard", "stripe", "slack"] = "body"
    """What is signed: `body`, `standard`, `stripe` or `slack`."""
    header: str | None = None
    """For the scheme `body`, the header that holds the signature."""

    def __post_init__(self) -> None:
        if self.scheme == "body" and not self.header:
            raise ValueError("Name the header that holds the signature, such as header: X-Hub-Signature-256")


class WebhookSettings(Spec):
    signature: Signature
    """How the sender signs its requests."""


class WebhookRequest(Spec):
    pass


class WebhookConnector(Connector[WebhookSettings, Spec]):
    Settings = WebhookSettings
    Request = Spec
    serves = frozenset({"subscription"})

    def prepare(self, capability: Capability, request: Spec) -> Send:
        raise ValueError("A webhook only receives.")


def verify(spec: Signature, secret: str, headers: Mapping[str, str], body: bytes, now: float) -> None:
    """Raises `ValueError`, with a reason that is safe to send back. `headers` are by lower-case name."""
    if spec.scheme == "standard":  # Svix sends the same three headers under its own name
        headers = {**{name.replace("svix-", "webhook-"): value for name, value in headers.items()}, **headers}
    name = (spec.header or _USUAL_HEADERS[spec.scheme]).lower()
    header, key = headers.get(name, "").strip(), secret.encode()
    if not header:
        raise ValueError(f"The header {name} is missing.")
    if spec.scheme == "standard":
        key = _standard_key(secret)
        sent = _recent(headers.get("webhook-timestamp", ""), now)
        body = f"{headers.get('webhook-id', '')}.{sent}.".encode() + body
        given = [each.removeprefix("v1,") for each in header.split()]
    elif spec.scheme == "stripe":
        fields = [field.strip().partition("=") for field in header.split(",")]
        sent = _recent(next((value for field, _, value in fields if field == "t"), ""), now)
        body = f"{sent}.".encode() + body
        given = [value for field, _, value in fields if field == "v1"]
    elif spec.scheme == "slack":
        body = f"v0:{_recent(headers.get('x-slack-request-timestamp', ''), now)}:".encode() + body
        given = [header.removeprefix("v0=")]
    else:
        given = [header.removeprefix("sha256=")]
    expected = hmac.digest(key, body, "sha256")
    spellings = (expected.hex().encode(), expected.hex().upper().encode(), base64.b64encode(expected))
    if not any(hmac.compare_digest(each.encode(), spelling) for each in given for spelling in spellings):
        raise ValueError("The signature does not match.")


def _standard_key(secret: str) -> bytes:
    try:
        key = secret.removeprefix("whsec_")
        return base64.b64decode(key + "=" * (-len(key) % 4), validate=True)
    except ValueError:
        raise ValueError("The receiver's secret is not base64, which this scheme needs.") from None


def _recent(timestamp: str, now: float) -> str:
    if not (timestamp.isdecimal() and len(timestamp) < 20 and abs(int(timestamp) - now) <= TOLERANCE):
        raise ValueError(f"The signed time is missing, or more than {TOLERANCE} s off.")
    return timestamp
