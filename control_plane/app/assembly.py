"""Starts the control plane, and stops it. A feature is one `install_` function, and one line in `FEATURES`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from redis.exceptions import RedisError

from agent_reach.runtime.process import StartupError
from agent_reach.runtime.tokens import MasterKey
from control_plane.app import calls, catalog, end_users, messaging, operations
from control_plane.app.core import Core
from control_plane.app.settings import Settings
from control_plane.state.connecting import connect

STOP_GRACE = 5.0

# Topics are pushed in the order of installing, so pauses and credentials reach a sidecar before what they apply to.
FEATURES: list[Callable[[Core], Awaitable[None]]] = [
    operations.install_setup_checks,  # first, so that a start which is refused migrates nothing
    operations.install_migration,
    operations.install_tokens,
    operations.install_fleet,
    operations.install_inbox,
    catalog.install_pauses,
    catalog.install_credentials,
    catalog.install_users,
    end_users.install_accounts,
    calls.install_cache,
    catalog.install_health,
    catalog.install_registry,
    catalog.install_mounted_parts,
    calls.install_limits,
    calls.install_explain,
    calls.install_audit,
    calls.install_actions,
    calls.install_results,
    calls.install_history,
    operations.install_metrics,
    catalog.install_resolve,
    calls.install_workflows,
    messaging.install_events,
    messaging.install_providers,
    messaging.install_peers,
    operations.install_memory,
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
    await operations.install_console(core)  # after the bus has read the revocations
    await end_users.install_portal(core)
    core.server.listen(settings.listen, certificate)
    await core.server.start(core.services.names)
    await core.server.set_serving(True)
    return core
