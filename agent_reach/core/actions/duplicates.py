"""What a call does when an earlier action stands in its way. Claims and workflows both follow these rules.

No call is told of a success that was not its own, unless it is a retry. A call that is a separate action is never lost:
it waits its turn, and is refused at most once for an outcome that nobody has heard.
"""

from enum import Enum, auto
from typing import Literal, TypeAlias

# How far the earlier action is. It is `fresh` just after it took effect, while its caller may yet be said to know.
Phase: TypeAlias = Literal["running", "unknown", "fresh", "unheard"]


class Relation(Enum):
    """Of a call to an identical action."""

    SAME_KEY = auto()
    RETRY = auto()  # from the same run, and with no key that its caller's code chose
    SEPARATE = auto()  # from another run, or under a key that says so


class Step(Enum):
    WAIT = auto()
    REPLAY = auto()
    REFUSE_ONCE = auto()
    IN_PROGRESS = auto()
    UNKNOWN = auto()


_STEPS: dict[Phase, dict[Relation, Step]] = {
    # A retry that waited would find the first one acknowledged, and run as a deliberate repeat.
    "running": {Relation.SAME_KEY: Step.WAIT, Relation.RETRY: Step.IN_PROGRESS, Relation.SEPARATE: Step.WAIT},
    "unknown": dict.fromkeys(Relation, Step.UNKNOWN),
    "fresh": {Relation.SAME_KEY: Step.REPLAY, Relation.RETRY: Step.WAIT, Relation.SEPARATE: Step.WAIT},
    "unheard": {Relation.SAME_KEY: Step.REPLAY, Relation.RETRY: Step.REPLAY, Relation.SEPARATE: Step.REFUSE_ONCE},
}


def relation_of(*, same_key: bool, same_run: bool, chosen_key: bool) -> Relation:
    if same_key:
        return Relation.SAME_KEY
    return Relation.RETRY if same_run and not chosen_key else Relation.SEPARATE


def next_step(relation: Relation, phase: Phase, *, can_wait: bool) -> Step:
    step = _STEPS[phase][relation]
    return Step.IN_PROGRESS if step is Step.WAIT and not can_wait else step
