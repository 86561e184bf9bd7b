"""The parts that last as long as the sidecar. The wiring hands each feature those that it uses."""

from contextlib import AsyncExitStack

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.connectors.base import Host
from sidecar.app.settings import Settings
from sidecar.features.audit.recorder import Recorder
from sidecar.features.limits.ledger import Ledger
from sidecar.features.resolve.resolver import Resolver
from sidecar.link.embedding import Embedding
from sidecar.link.link import Link
from sidecar.link.notices import Notices
from sidecar.pipeline.caller import Stalls
from sidecar.pipeline.memory import Memory
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table
from sidecar.pipeline.upstreams import Upstreams
from sidecar.pipeline.users import Users


class Core:
    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self.cleanup = cleanup  # unwound once calls have drained, while the link is still up
        self.background = Background()  # cancelled at shutdown
        self.work = Background()  # calls, and what must follow them: waited for at shutdown
        self.stalls = Stalls(Clock(), self.background)
        self.link = Link(settings, self.background)
        self.notices = Notices(self.link, self.background)
        self.ledger = Ledger(self.link, self.background)
        host = Host(settings.state_dir, Embedding(self.link).embed)
        self.upstreams = Upstreams(self.link, self.notices, host, self.background)
        self.table = Table(self.link, self.upstreams)
        self.recorder = Recorder(settings, self.link, self.table, self.notices, self.background)
        self.users = Users(self.link, self.table, self.background)
        self.resolver = Resolver(self.link, self.table, self.users, self.background)
        self.memory = Memory(settings.call_memory_mb)
        self.runner = Runner(self.table, self.link, self.users, self.recorder, self.memory, settings.max_in_flight)
