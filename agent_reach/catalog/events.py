"""A subscription's `events`. Expressions, conditions and placeholders see a message's `headers` and `body`."""

from agent_reach.catalog.multistep import Poll
from agent_reach.catalog.results import Tags
from agent_reach.catalog.scalars import Condition, Duration, Expression
from agent_reach.catalog.spec import Positive, Spec

MAX_KEPT_SECONDS = 30 * 86400


class Keep(Spec):
    """How many events are retained. Past any of these limits, the oldest are dropped."""

    events: Positive = 100_000
    """The most events to keep."""
    megabytes: Positive = 128
    """The most space that they may take."""
    age: Duration = Duration("7d")
    """The longest that an event is kept."""

    def __post_init__(self) -> None:
        if not 0 < self.age.seconds <= MAX_KEPT_SECONDS:
            raise ValueError("'age' is more than nothing, and at most 30d.")


class Changes(Poll):
    """A query whose changes are the events."""

    every: Duration = Duration("1m")
    """The time between polls."""
    key: Expression | None = None
    """An expression for what tells the items apart. Without it, the whole result is one item."""
    items: Expression | None = None
    """Where the list is in the query's result, unless the result is the list."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.items and not self.key:
            raise ValueError("Say what tells the items apart, such as key: id")


class Schedule(Spec):
    """The times at which there is an event."""

    cron: str | None = None
    """Five fields, as in a crontab: minute, hour, day, month and weekday."""
    every: Duration | None = None
    """An interval of whole seconds, in place of `cron`. It is counted from midnight UTC on 1 January 1970."""
    timezone: str = "UTC"
    """The zone of `cron` and of the event's time, such as `Europe/Berlin`."""

    def __post_init__(self) -> None:
        self.exactly_one_of("cron", "every")
        if self.every and (self.every.seconds < 1 or self.every.seconds % 1):
            raise ValueError("'every' is a whole number of seconds, or a longer time such as 15m.")


class EventsSpec(Spec):
    poll: Changes | None = None
    """A query to watch for changes, in place of a connector."""
    schedule: Schedule | None = None
    """The times at which there is an event, in place of a connector."""

    when: Condition | None = None
    """A condition that selects messages. By default all are taken. With it, several subscriptions can share one
    connector."""
    id: Expression | None = None
    """An expression for the message's id. A second message with the same id is not stored. The default is the
    source's own id."""
    extract: Expression | None = None
    """An expression for the event. The default is `body`."""
    filter: dict[str, Expression] = {}
    """For each parameter, an expression for its value in the message. The default is the event's field of the same
    name."""

    keep: Keep = Keep()
    """How many events are kept. Past any of these bounds, the oldest are dropped."""
    ack_within: Duration = Duration("15m")
    """How long a consumer may spend on one event."""
    invalidates: dict[str, Tags] = {}
    """For each connector, the tags of the cached results that an event drops. An empty list drops all of that
    connector's results."""

    def __post_init__(self) -> None:
        if not self.ack_within.seconds:
            raise ValueError("'ack_within' leaves a consumer no time. Write one such as 15m.")
