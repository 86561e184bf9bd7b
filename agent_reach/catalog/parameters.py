"""What happens between a caller's values and an upstream's: `clean`, `mapping`, `variants`, and `example_calls`."""

from typing import Annotated, Literal

import msgspec

from agent_reach.catalog.results import FieldPath, ResponseSpec
from agent_reach.catalog.scalars import Condition
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, JsonObject

Texts = Annotated[str, msgspec.Meta(min_length=1)] | tuple[Annotated[str, msgspec.Meta(min_length=1)], ...]


class CleanSpec(Spec):
    """Rules for one parameter, applied in this order."""

    half_width: bool = False
    strip_prefix: Texts = ()
    strip_suffix: Texts = ()
    case: Literal["upper", "lower"] | None = None
    date: bool = False
    date_patterns: Texts = ()
    decimals: Annotated[int, msgspec.Meta(ge=0, le=18)] | None = None
    round: Literal["half_up", "half_even", "down"] | None = None  # unset refuses an amount that would change

    def __post_init__(self) -> None:
        if self.round and self.decimals is None:
            raise ValueError("'round' needs 'decimals'. Add it.")


class MappingSpec(Spec):
    """How the upstream spells one value: a parameter, a field of the result, or both."""

    # Names
    field: FieldPath | None = None  # where the upstream's result has the value
    send_as: str | None = None  # for a field inside a parameter

    # One value to several, each of which then takes the formats below
    period: Literal["inclusive", "exclusive"] | None = None  # whether `end` is within the period
    split: str | None = None

    # Formats, in the order in which they apply on the way out
    values: JsonObject | None = None
    date: str | None = None
    timezone: str | None = None
    scale: Positive | None = None
    prefix: str = ""
    suffix: str = ""
    base64: bool = False

    def __post_init__(self) -> None:
        for names in (("period", "split"), ("values", "date", "scale")):
            if len(given := [name for name in names if getattr(self, name) is not None]) > 1:
                raise ValueError(f"{given[0]!r} and {given[1]!r} contradict each other. Remove one.")
        if self.timezone and not self.date:
            raise ValueError("'timezone' needs 'date'. Add it.")


class Variant(Spec):
    """One way to serve a capability: a request to its own connector, or another query."""

    when_given: tuple[str, ...] = ()

    request: JsonObject | None = None
    response: ResponseSpec | None = None  # instead of the capability's
    capability: str | None = None
    params: JsonObject | None = None  # unset passes the call's own

    fall_through: bool = False  # to the next variant that applies, if this one finds nothing
    not_found_when: Condition | None = None  # instead of a 404, a 410 or an empty result

    def __post_init__(self) -> None:
        self.exactly_one_of("request", "capability")
        if self.capability and (self.response or self.not_found_when):
            raise ValueError(f"{self.capability} reads its own replies. Remove 'response' and 'not_found_when'.")
        if self.params is not None and not self.capability:
            raise ValueError("'params' are for a 'capability'. Remove them.")
        if self.not_found_when and not self.fall_through:
            raise ValueError("'not_found_when' says when to fall through. Add 'fall_through: true'.")


class ExampleReply(Spec):
    status: Annotated[int, msgspec.Meta(ge=200, le=599)] = 200
    headers: dict[str, str | int] = {}
    body: Json = None  # a string is sent as it is, and anything else as JSON


class ExampleCall(Spec):
    """A call for `reach check`, with what the upstream answers."""

    params: JsonObject = {}
    context: dict[str, str] = {}
    reply: ExampleReply = ExampleReply()
    expect: Condition | None = None  # what must be true of the result
    fails: bool | str = False  # true, or the error's code

    def __post_init__(self) -> None:
        if self.fails and self.expect:
            raise ValueError("A call that fails has no result. Remove 'expect' or 'fails'.")
