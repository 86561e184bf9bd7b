"""The Redis keys of actions and approvals. They share a tag, because one script uses them together."""

_PREFIX = "reach:{actions}:"

# A hash: `position`, which every batch raises; `lost`; and `forgiven`, the position of the last acknowledged loss.
POSITIONS = _PREFIX + "books"
REPORTERS = _PREFIX + "reporters"  # the agents whose sidecars say that writes were lost
CHECKS = _PREFIX + "checks"  # for each replica, the Redis server that it last checked for lost writes, and when
RUNNING = _PREFIX + "running"  # ids, by when each is due
UNKNOWN = _PREFIX + "unknown"  # ids, by when each became unknown
JOURNAL = _PREFIX + "journal"  # audit records on their way to SQL
JOURNAL_PAGE = _PREFIX + "journal-page"
PENDING = _PREFIX + "pending"  # approvals, by when each expires


def claim(action_id: str) -> str:
    return f"{_PREFIX}claim:{action_id}"


def duplicates(fingerprint: str) -> str:
    """The ids of the claims that block an identical action, scored by when each stops blocking it."""
    return f"{_PREFIX}twins:{fingerprint}"


def settlements(action_id: str) -> str:
    """A hash: for the token of each attempt that was unknown, its effect, and when and by whom it was settled."""
    return f"{_PREFIX}settled:{action_id}"


def mark(name: str) -> str:
    return f"{_PREFIX}mark:{name}"


def sender(name: str) -> str:
    """Holds the number of a sender's last write."""
    return f"{_PREFIX}sender:{name}"


def approval(slot: str) -> str:
    return f"{_PREFIX}approval:{slot}"


def pending_of(agent: str) -> str:
    return f"{PENDING}:{agent}"
