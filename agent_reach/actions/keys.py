"""What makes two calls the same action: their key, or their fingerprint. Both are scoped by the call's context."""

import uuid
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

import msgspec

from agent_reach.exact_json import JsonObject, digest, encode
from agent_reach.templates import Text, scope_of


class Key(NamedTuple):
    upstream: str  # as it is sent
    digest: str  # as it is claimed
    made_up: bool = False


class Keys:
    """The keys of one capability's calls."""

    def __init__(self, capability: str, template: str | None) -> None:
        self._capability = capability
        self._template = Text(template) if template else None

    @property
    def can_collide(self) -> bool:
        """Whether two end users' calls can have the same key upstream."""
        return self._template is not None and all(each.name != "context.user" for each in self._template.placeholders)

    def of(self, params: JsonObject, context: Mapping[str, str], given: str) -> Key:
        """The template's, else the caller's, else a new one. Raises `Failure` if the template lacks a value."""
        if self._template:
            scope = scope_of(params, context)
            # The values, not the text: in "{a}-{b}", different values can spell the same text.
            values = [placeholder.look_up(scope) for placeholder in self._template.placeholders]
            return Key(self._template.render(scope), fingerprint(self._capability, {"key": values}, context))
        if not given:
            made = uuid.uuid4()
            return Key(str(made), made.hex, made_up=True)
        scoped = digest([given, dict(context)])
        # An upstream that saw one key from two end users would answer the second with the result of the first.
        return Key(str(uuid.UUID(scoped, version=4)) if context else given, scoped)


def fingerprint(capability: str, params: JsonObject, context: Mapping[str, str]) -> str:
    """The same however the parameters are ordered, and whether a model wrote 10, 10.0 or 1e1."""
    return digest([capability, _by_value.decode(encode(params)), dict(context)])


def _shortest(numeral: str) -> int | Decimal:
    number = Decimal(numeral)
    if number.adjusted() < 100 and number == number.to_integral_value():
        return int(number)
    sign, digits, exponent = number.as_tuple()
    kept = len(bytes(digits).rstrip(b"\0"))
    return Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept))


_by_value = msgspec.json.Decoder(float_hook=_shortest)
