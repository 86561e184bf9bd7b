"""A subscription's `events`. Expressions, conditions and placeholders see a message's `headers` and `body`."""

from agent_reach.catalog.multistep import Poll
from agent_reach.catalog.results import Tags
from agent_reach.catalog.scalars import Condition, Duration, Expression
from agent_reach.catalog.spec import Positive, Spec

MAX_KEPT_SECONDS = 30 * 86400


class Keep(Spec):
    """How many events are retained. Past any of these limits, the oldest are dropped."""

    events: Positive = 100_000
    megabytes: Positive = 128
    age: Duration = Duration("7d")

    def __post_init__(self) -> None:
        if not 0 < self.age.seconds <= MAX_KEPT_SECONDS:
            raise ValueError("'age' is more than nothing, and at most 30d.")


class Changes(Poll):
    """A query whose changes are the events."""

    every: Duration = Duration("1m")
    key: Expression | None = None  # tells the items of a list apart; without it the whole result is one item
    items: Expression | None = None  # where the list is, unless the result is the list

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.items and not self.key:
            raise ValueError("Say what tells the items apart, such as key: id")


class EventsSpec(Spec):
    poll: Changes | None = None  # in place of a connector

    when: Condition | None = None  # other messages are passed over
    id: Expression | None = None  # an event's id, in place of the one that the protocol gives
    extract: Expression | None = None
    filter: dict[str, Expression] = {}  # where a parameter's value is, if not in the event's field of that name

    keep: Keep = Keep()
    ack_within: Duration = Duration("15m")
    invalidates: dict[str, Tags] = {}  # cached results, by connector; no tags means all of its results

    def __post_init__(self) -> None:
        if not self.ack_within.seconds:
            raise ValueError("'ack_within' leaves a consumer no time. Write one such as 15m.")
