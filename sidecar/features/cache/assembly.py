"""The cache's two stages, and what they share."""

from agent_reach.common.background import Background
from agent_reach.core.resilience.cache import Marks
from sidecar.features.cache.reads import CachedReads
from sidecar.features.cache.watch import WriteWatch
from sidecar.features.cache.writes import Writes
from sidecar.link.link import Link


class Cache:
    def __init__(self, link: Link, max_bytes: int, background: Background, work: Background) -> None:
        marks = Marks()
        watch = WriteWatch(link, marks, background)
        self.doubt = watch.doubt
        self.reads = CachedReads(marks, watch, max_bytes).stage
        writes = Writes(link, marks, work)
        self.writes, self.written = writes.stage, writes.written
