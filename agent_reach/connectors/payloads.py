"""Values to and from JSON, for connectors whose messages have no content type."""

from collections.abc import Callable
from decimal import Decimal

from agent_reach.catalog.spec import Spec
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.templates import ABSENT, Scope, Text, compile_value


def exact_number(text: str) -> Json:
    """JSON has no NaN or infinity, so those stay text."""
    number = Decimal(text)
    return number if number.is_finite() else str(number)


class Payload(Spec):
    """What is sent: a JSON value or text, either with placeholders."""

    json: Json = None
    text: str | None = None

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
