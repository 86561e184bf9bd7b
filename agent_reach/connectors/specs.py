"""The pieces of the catalog format that several connectors share: a server's URL, and a message's payload."""

from collections.abc import Callable
from urllib.parse import SplitResult, parse_qs, urlsplit

from agent_reach.catalog.spec import Spec
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.templates import ABSENT, Scope, Text, compile_value


def server_url(url: str, *schemes: str) -> SplitResult:
    """Raises `ValueError`, which never quotes the URL, since it may hold a password."""
    parts = urlsplit(url)
    if parts.scheme not in schemes:
        raise ValueError(f"The URL must start with one of: {', '.join(f'{scheme}://' for scheme in schemes)}.")
    if "@" in parts.netloc or any("password" in key for key in parse_qs(parts.query)):
        raise ValueError("The URL holds a user or a password. Declare a `credential`, and name it on the connector.")
    try:
        if parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ValueError("The URL needs a host and, if it has a port, one from 1 to 65535.")


class Payload(Spec):
    """What is sent: a JSON value or text, either with placeholders."""

    json: Json = None
    """The message as JSON, with placeholders."""
    text: str | None = None
    """The message as text, with placeholders."""

    def __post_init__(self) -> None:
        if self.json is not None and self.text is not None:
            raise ValueError("Give `json` or `text`, not both.")

    def compile(self) -> Callable[[Scope], bytes]:
        if self.json is None:
            text = Text(self.text or "")
            return lambda scope: text.render(scope).encode()
        render = compile_value(self.json)

        def encode(scope: Scope) -> bytes:
            if (value := render(scope)) is ABSENT:
                raise invalid_params(f"{self.json}: a value is required, but none came.")
            return exact_json.encode(value)

        return encode
