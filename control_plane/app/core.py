"""The parts that several features share. The wiring hands each feature those that it uses."""

from contextlib import AsyncExitStack

from redis.asyncio import Redis

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.core.policy.pauses import Pause
from agent_reach.runtime.server import Server
from agent_reach.runtime.tokens import MasterKey
from control_plane.app.settings import Settings
from control_plane.features.access.tokens import Authenticator
from control_plane.features.audit.database import open_database
from control_plane.features.audit.log import AuditLog
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.fleet.roster import Roster
from control_plane.features.inbox.alarms import Alarms
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.memory.memory import Memory
from control_plane.features.portal.links import Links
from control_plane.features.queues.queues import Queues
from control_plane.features.registry.pauses import PAUSES
from control_plane.features.registry.registry import Registry
from control_plane.features.resolve.coverage import Coverage
from control_plane.features.resolve.examples import LearnedExamples
from control_plane.features.resolve.model import Model
from control_plane.features.resolve.resolver import Resolver
from control_plane.features.resolve.usage import Usage
from control_plane.features.resolve.vectors import CatalogVectors
from control_plane.features.users.issuers import Issuers
from control_plane.features.users.service import Users
from control_plane.features.vault.delivery import Deliveries
from control_plane.features.vault.sources import SecretClient, VaultServer
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus
from control_plane.state.leader import LeaderJobs
from control_plane.state.mirror import Mirror
from control_plane.state.redis import RedisReplicas
from control_plane.state.rpc import Services


class Core:
    def __init__(self, settings: Settings, master_key: MasterKey, redis: Redis, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self.master_key = master_key
        self.redis = redis
        self.replicas = RedisReplicas(redis)
        self.cleanup = cleanup  # unwound once the server has stopped
        self.background = Background()
        self.bus = Bus(redis)
        self.leader = LeaderJobs(redis, self.background)
        self.authenticator = Authenticator(master_key, redis, self.bus)
        self.server = Server()
        self.services = Services(self.server, self.authenticator, self.replicas)
        self.registry = Registry(redis, self.bus)
        self.pauses = Mirror(redis, self.bus, PAUSES, Pause)
        self.fleet = Fleet()
        self.roster = Roster(redis, self.fleet)
        self.audit = AuditLog(open_database(settings.audit_url, settings.state_dir), cleanup)
        self.inbox = Inbox(redis)
        self.alarms = Alarms(self.inbox)
        self.memory = Memory(redis, (settings.redis_memory_mb or 0) * 2**20)
        vault_server = VaultServer(settings.vault_url, settings.vault_token_file)
        self.vault = Vault(vault_server, master_key, redis, self.bus, self.registry, self.inbox, self.replicas)
        self.issuers = Issuers(SecretClient(), self.background, Clock())
        self.users = Users(self.registry, self.issuers, lambda: self.vault.data_key("delegations"))
        self.deliveries = Deliveries(self.vault, self.registry, self.fleet)
        self.links = Links(settings.public_portal_url, redis, self.bus, self.vault, self.memory)
        self.queues = Queues(redis, self.replicas, self.bus, lambda: self.vault.seal("events"), self.memory)
        self.resolver = self._resolver()

    def _resolver(self) -> Resolver:
        settings, redis, lifetime = self.settings, self.redis, self.settings.keep_intents.seconds
        return Resolver(
            self.registry,
            Model(settings.embedding_model, settings.embedding_url),
            CatalogVectors(redis, self.bus, self.registry),
            LearnedExamples(redis, self.bus, lifetime, self.memory),
            Coverage(redis, lifetime, self.memory),
            Usage(redis, self.registry, settings.unused_after.seconds, hide_unused=settings.hide_unused),
            rerank_timeout=settings.rerank_timeout.seconds if settings.rerank_url else 0,
        )
