"""What goes into a queue, who reads it, and what comes out."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from agent_reach.common.exact_json import JsonObject


class Message(NamedTuple):
    data: bytes
    id: str = ""  # a second message with this id is not stored; empty is always stored
    labels: Collection[str] = ()  # by which a group chooses its messages


class Retention(NamedTuple):
    """Past any of these limits the oldest messages are dropped, whether or not they have been read."""

    max_count: int
    max_bytes: int
    seconds: float


MAILBOX_RETENTION = Retention(10_000, 64 * 2**20, 7 * 86_400)


class Member(NamedTuple):
    """One reader. A group gets each message once, and its members share them."""

    group: str  # with no white space
    name: str  # a name is never used again after its member has left
    about: JsonObject  # describes the group in its dead letters
    wanted: Sequence[Collection[str]] = ()  # a message needs one label of each; the same for the whole group
    start: Literal["oldest", "now", "resume"] = "oldest"  # for a new group; `resume` expects that it exists


class Delivery(NamedTuple):
    cursor: str
    data: bytes
    failures: int  # of earlier deliveries
    gap: bool  # messages before this one were lost


class Fault(NamedTuple):
    """A delivery that failed."""

    cursor: str
    reason: str
    final: bool = False  # another delivery would fail in the same way


class DeadLetter(NamedTuple):
    key: str
    time: float
    about: JsonObject
    reason: str
    data: bytes


def queue_of(capability: str) -> str:
    """The queue of a subscription or a mailbox."""
    return f"events:{capability}"
