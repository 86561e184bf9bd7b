"""Puts the control plane together. A feature is one `install(core)` in `FEATURES`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from redis.exceptions import RedisError

from agent_reach.runtime.process import StartupError
from agent_reach.runtime.tokens import MasterKey
from control_plane.app.core import Core
from control_plane.app.settings import Settings
from control_plane.features import explain as explain
from control_plane.features import metrics, migration
from control_plane.features.access import service as tokens
from control_plane.features.actions import service as actions
from control_plane.features.audit import service as audit
from control_plane.features.cache import service as cache
from control_plane.features.console import service as console
from control_plane.features.events import service as events
from control_plane.features.fleet import service as fleet
from control_plane.features.health import duty as health
from control_plane.features.inbox import service as inbox
from control_plane.features.limits import service as limits
from control_plane.features.memory import service as memory
from control_plane.features.peers import service as peers
from control_plane.features.providers import assembly as providers
from control_plane.features.registry import mounted, pauses
from control_plane.features.registry import service as registry
from control_plane.features.resolve import service as resolve
from control_plane.features.results import service as results
from control_plane.features.setup import service as setup
from control_plane.features.vault import service as credentials
from control_plane.features.workflows import service as workflows
from control_plane.state.connecting import connect

STOP_GRACE = 5.0

# Topics are pushed in the order of installing, so pauses and credentials reach a sidecar before what they apply to.
FEATURES: list[Callable[[Core], Awaitable[None]]] = [
    setup.install,  # first, so that a start which is refused migrates nothing
    migration.install,
    tokens.install,
    fleet.install,
    inbox.install,
    pauses.install,
    credentials.install,
    cache.install,
    health.install,
    registry.install,
    mounted.install,
    limits.install,
    explain.install,
    audit.install,
    actions.install,
    results.install,
    metrics.install,
    resolve.install,
    workflows.install,
    events.install,
    providers.install,
    peers.install,
    memory.install,
]


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Core]:
    async with AsyncExitStack() as cleanup:
        try:
            core = await _start(settings, cleanup)
        except RedisError as error:
            raise StartupError(error) from None
        yield core
        await core.server.announce_shutdown()
        core.fleet.close()  # open streams would use up the whole grace
        await core.server.grpc.stop(STOP_GRACE)
        await core.background.close()


async def _start(settings: Settings, cleanup: AsyncExitStack) -> Core:
    master_key = MasterKey.from_environment()
    settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    certificate = settings.certificate_for(settings.listen)
    redis = await connect(settings.redis)
    cleanup.push_async_callback(redis.aclose)
    core = Core(settings, master_key, redis, cleanup)
    for install in FEATURES:
        await install(core)
    await core.bus.start(core.background)
    await console.install(core)  # only now are revocations known
    core.server.listen(settings.listen, certificate)
    await core.server.start(core.services.names)
    await core.server.set_serving(True)
    return core
