"""The Redis keys of actions and approvals. They share a tag, because one script uses them together."""

_PREFIX = "reach:{actions}:"

POSITIONS = (
    _PREFIX + "books"
)  # `position`, which every batch raises; `lost`; and the position at which that was `forgiven`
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
    """The ids that stand in the way of an identical action, by when each stops doing so."""
    return f"{_PREFIX}twins:{fingerprint}"


def mark(name: str) -> str:
    return f"{_PREFIX}mark:{name}"


def sender(name: str) -> str:
    """The number of its last write."""
    return f"{_PREFIX}sender:{name}"


def approval(slot: str) -> str:
    return f"{_PREFIX}approval:{slot}"


def pending_of(agent: str) -> str:
    return f"{PENDING}:{agent}"
