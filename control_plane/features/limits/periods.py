"""Calendar periods, in UTC. A week starts on Monday."""

from datetime import UTC, datetime

_LENGTHS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_FIRST_MONDAY = 4 * 86400


def period_end(period: str, now: float) -> int:
    if period == "month":
        today = datetime.fromtimestamp(now, UTC)
        return int(datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=UTC).timestamp())
    length = _LENGTHS[period]
    return int(now - (now - _FIRST_MONDAY) % length + 0.5) + length
