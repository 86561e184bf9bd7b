"""The parts that every feature of the control plane builds on."""

from contextlib import AsyncExitStack

from redis.asyncio import Redis

from agent_reach.common.background import Background
from agent_reach.core.policy.pauses import Pause
from agent_reach.runtime.server import Server
from agent_reach.runtime.tokens import MasterKey
from control_plane.app.settings import Settings
from control_plane.features.access.guard import Guard
from control_plane.features.audit.log import AuditLog
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.inbox.alarms import Alarms
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.memory.memory import Memory
from control_plane.features.queues.queues import Queues
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.store import PAUSES
from control_plane.features.resolve.resolver import Resolver
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus
from control_plane.state.duties import Duties
from control_plane.state.mirror import Mirror
from control_plane.state.redis import Replicas
from control_plane.state.rpc import Services


class Core:
    def __init__(self, settings: Settings, master_key: MasterKey, redis: Redis, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self.master_key = master_key
        self.redis = redis
        self.replicas = Replicas(redis)
        self.cleanup = cleanup  # unwound once the server has stopped
        self.background = Background()
        self.bus = Bus(redis)
        self.duties = Duties(redis, self.background)
        self.guard = Guard(master_key, redis, self.bus)
        self.server = Server()
        self.services = Services(self.server, self.guard, self.replicas)
        self.registry = Registry(redis, self.bus)
        self.pauses = Mirror(redis, self.bus, PAUSES, Pause)
        self.fleet = Fleet()
        self.audit = AuditLog(settings, cleanup)
        self.inbox = Inbox(redis)
        self.alarms = Alarms(self.inbox)
        self.memory = Memory(redis, (settings.redis_memory_mb or 0) * 2**20)
        self.vault = Vault(settings, master_key, redis, self.bus, self.registry, self.inbox, self.replicas)
        self.queues = Queues(redis, self.replicas, self.background, lambda: self.vault.seal("events"), self.memory)
        self.resolver = Resolver(self)
