"""The cache's two stages, and what they share."""

from agent_reach.core.resilience.cache import Marks
from sidecar.cache.reads import CachedReads
from sidecar.cache.watch import WriteWatch
from sidecar.cache.writes import Writes
from sidecar.core import Core


class Cache:
    def __init__(self, core: Core) -> None:
        marks = Marks()
        watch = WriteWatch(core.link, marks, core.background)
        core.on_invalidating_event.append(watch.doubt)
        self.reads = CachedReads(marks, watch, core.settings.cache_mb * 2**20).stage
        writes = Writes(core.link, marks, core.work)
        self.writes, self.written = writes.stage, writes.written
