"""Time: a clock that a test can pass in, how long to back off, and instants as people read them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple


class Clock(NamedTuple):
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


def backoff(failures: int, first: float, longest: float, *, at_least: float = 0.0) -> float:
    """Seconds to wait. They double with each failure, and are spread so that those who failed together return apart."""
    half = min(first * 2.0 ** min(failures - 1, 64), longest) / 2
    return max(half, at_least) + random.uniform(0, half)


def rfc3339(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")
