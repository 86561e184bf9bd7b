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
    """Turns full-width digits, letters and signs into ASCII."""
    strip_prefix: Texts = ()
    """Removes one of these texts from the start, ignoring case, with the spaces around it."""
    strip_suffix: Texts = ()
    """Removes one of these texts from the end, ignoring case, with the spaces around it."""
    case: Literal["upper", "lower"] | None = None
    """Changes the text to `upper` or `lower` case."""
    date: bool = False
    """Reads `2024/7/1`, `20240701`, `2024年7月1日` or `July 1, 2024` as `2024-07-01`. The ambiguous `01/07/2024` is
    refused."""
    date_patterns: Texts = ()
    """Also reads dates in these `strptime` patterns, such as `"%d/%m/%Y"`. Text with two readings is refused."""
    decimals: Annotated[int, msgspec.Meta(ge=0, le=18)] | None = None
    """Gives an amount this many decimals. `1,234.50` is read. The ambiguous `1,234` is refused, and so is an amount
    that would change."""
    round: Literal["half_up", "half_even", "down"] | None = None
    """Rounds an amount with too many decimals instead of refusing it: `half_up`, `half_even` or `down`."""

    def __post_init__(self) -> None:
        if self.round and self.decimals is None:
            raise ValueError("'round' needs 'decimals'. Add it.")


class MappingSpec(Spec):
    """How the upstream spells one value: a parameter, a field of the result, or both."""

    # Names
    field: FieldPath | None = None
    """The path of the value in the upstream's result, after `response.extract`. It is renamed to the last name of
    the entry's key, and replaces any field of that name."""
    send_as: str | None = None
    """The upstream's name for a field inside a parameter. A whole parameter is named by the request instead."""

    # One value to several, each of which then takes the formats below
    period: Literal["inclusive", "exclusive"] | None = None
    """Turns `2024`, `2024H2`, `2024Q3`, `2024-07`, `2024-W27` or `2024-07-31` into `start` and `end`. The end is
    the last day if `inclusive`, and the day after if `exclusive`."""
    split: str | None = None
    """Splits text into named parts. `"{owner}/{repo}"` turns `ann/site` into `owner` and `repo`."""

    # Formats, in the order in which they apply on the way out
    values: JsonObject | None = None
    """The upstream's value for each of the agent's, as in `{paid: 1}`. It may be an object, whose fields the
    request reads as `{size.min}` and `{size.max}`."""
    date: str | None = None
    """The upstream's format for an ISO 8601 date or time: a `strftime` pattern, `unix` or `unix_ms`."""
    timezone: str | None = None
    """The zone in which times are sent. The default is UTC."""
    scale: Positive | None = None
    """A factor. With 100, the agent's `12.50` is the upstream's `1250`."""
    prefix: str = ""
    """Text that the upstream has before the value. With `ORD-`, the agent's `7` is `ORD-7`."""
    suffix: str = ""
    """Text that the upstream has after the value."""
    base64: bool = False
    """The upstream has the text as UTF-8 in base64."""

    def __post_init__(self) -> None:
        for names in (("period", "split"), ("values", "date", "scale")):
            if len(given := [name for name in names if getattr(self, name) is not None]) > 1:
                raise ValueError(f"{given[0]!r} and {given[1]!r} contradict each other. Remove one.")
        if self.timezone and not self.date:
            raise ValueError("'timezone' needs 'date'. Add it.")


class Variant(Spec):
    """One way to serve a capability: a request to its own connector, or another query."""

    when_given: tuple[str, ...] = ()
    """The parameters that select this variant."""

    request: JsonObject | None = None
    """A request to the capability's connector."""
    response: ResponseSpec | None = None
    """Replaces the capability's `response` for this variant."""
    capability: str | None = None
    """For a query: another query that serves the call, on any connector. It needs its own grant, which may be
    `direct: false`."""
    params: JsonObject | None = None
    """The parameters of that other query. By default it gets the call's own."""

    fall_through: bool = False
    """On "not found", goes on to the next variant that applies. The last variant's answer stands."""
    not_found_when: Condition | None = None
    """A condition on `status`, `headers` and `body` that means "not found". The default is 404, 410 or an empty
    result."""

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
    """The reply's HTTP status."""
    headers: dict[str, str | int] = {}
    """The reply's headers."""
    body: Json = None
    """The reply's body. A string is sent as it is, and anything else as JSON."""


class ExampleCall(Spec):
    """A call for `reach check`, with what the upstream answers."""

    params: JsonObject = {}
    """The call's parameters."""
    context: dict[str, str] = {}
    """The call's context."""
    reply: ExampleReply = ExampleReply()
    """What the stand-in for the upstream answers."""
    expect: Condition | None = None
    """A condition that the result must meet."""
    fails: bool | str = False
    """`true` if the call must fail, or the error code that it must fail with."""

    def __post_init__(self) -> None:
        if self.fails and self.expect:
            raise ValueError("A call that fails has no result. Remove 'expect' or 'fails'.")
