"""The compiled capabilities that this sidecar serves.

A snapshot is swapped in at once, but what it withdraws or changes stops before the compiling starts. A plan that it
leaves alone is kept. A capability that cannot be compiled is disabled alone, and reported.

Keeps a very large catalog light. Its plans are compiled to find their faults, and then again when first called.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from agent_reach.catalog.model import Agent
from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, no_capability, no_catalog, unavailable
from agent_reach.core.audit.secrets import NO_SECRETS
from agent_reach.core.policy.grants import Snapshot
from agent_reach.core.policy.pauses import Pause
from agent_reach.runtime.offload import in_background, paced
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.drafts import Drafts
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.upstreams import Upstreams

KEPT_COMPILED = 1000  # in a snapshot of at most this many capabilities

FIRST_SNAPSHOT_PATIENCE = 1.0

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Dormant:
    plan: Plan
    compile_plan: Callable[[Plan], Handler]
    handler: Handler | None = None

    def __call__(self, call: Call) -> Awaitable[Result]:
        if self.handler is None:
            self.handler = self.compile_plan(self.plan)
        return self.handler(call)


class Table:
    def __init__(self, link: Link, upstreams: Upstreams) -> None:
        self.version = 0  # zero until the first snapshot
        self.agent = ""
        self.agent_entry = Agent()
        self.secrets = NO_SECRETS
        self.plans: dict[str, Plan] = {}  # replaced whole, never changed in place
        self.listeners: list[Callable[[], None]] = []  # called after a snapshot or a pause has taken effect
        self._link, self._upstreams = link, upstreams
        self._disabled: dict[str, str] = {}
        self._pauses: list[Pause] = []
        self._pushed = b""
        self._arrived = asyncio.Event()
        self._swapped = asyncio.Event()
        link.on("snapshot", self._receive_snapshot)
        link.on("pauses", self._receive_pauses)

    def start(self, compile_plan: Callable[[Plan], Handler], built_ins: list[BuiltIn], background: Background) -> None:
        async def install_next() -> None:
            await self._arrived.wait()
            self._arrived.clear()
            state, self._pushed = self._pushed, b""
            drafts = await in_background(lambda: Drafts(Snapshot(**exact_json.loads(state)), built_ins))
            await self._install(drafts, compile_plan)

        background.repeat(install_next)

    def look_up(self, name: str, *, direct: bool = True) -> Plan:
        """Raises `Failure`, which is the same for a forbidden capability as for one that does not exist."""
        plan = self.plans.get(name)
        if plan is not None and (plan.direct or not direct):
            return plan
        if not self.version:
            raise no_catalog()
        if name in self._disabled:
            message = f"{name} is disabled, because this sidecar cannot compile it."
            raise Failure(Code.UNAVAILABLE, message, "Tell the operator: `reach status` has the cause.")
        if not direct:  # the name is the catalog's, not the caller's, so it stays unsaid
            message = "This call needs another capability, which this agent is not granted."
            raise Failure(Code.NOT_ALLOWED, message, "Tell the operator.")
        raise no_capability(name, (each for each, granted in self.plans.items() if granted.direct))

    def check_standing(self, name: str) -> None:
        self.plans[name].standing.check()

    async def settled(self, timeout: float) -> None:
        """Waits for a snapshot that is being compiled. Raises `Failure` if that takes too long."""
        try:
            async with asyncio.timeout(timeout):
                await self._swapped.wait()
        except TimeoutError:
            raise unavailable("The sidecar is loading a new catalog.") from None

    async def first_snapshot(self, timeout: float) -> None:
        """Lets a call that reaches a restarted sidecar wait a moment, rather than fail."""
        with contextlib.suppress(Failure):
            await self.settled(min(timeout, FIRST_SNAPSHOT_PATIENCE))

    async def _install(self, drafts: Drafts, compile_plan: Callable[[Plan], Handler]) -> None:
        self._swapped.clear()
        for name, old in self.plans.items():
            old.standing.superseded = drafts.fingerprints.get(name) != old.fingerprint
        plans, disabled = {}, dict(drafts.unreadable)
        async for name in paced(drafts.fingerprints):
            try:
                plans[name] = self._kept_or_compiled(name, drafts, compile_plan)
            except Exception as error:
                disabled[name] = str(error)
                log.warning("%s is disabled: %s", name, error, exc_info=not isinstance(error, ValueError))
        self.version, self.agent, self.plans, self._disabled = drafts.version, drafts.agent_name, plans, disabled
        self.secrets, self.agent_entry = drafts.secrets, drafts.catalog.agents.get(drafts.agent_name, Agent())
        self._swapped.set()
        self._upstreams.keep_only({plan.upstream for plan in plans.values()})
        self._apply_pauses()
        self._link.acknowledge(self.version, disabled)
        log.info("Serving version %d to %s, with %d capabilities", self.version, self.agent, len(plans))

    def _kept_or_compiled(self, name: str, drafts: Drafts, compile_plan: Callable[[Plan], Handler]) -> Plan:
        if name in self.plans and not self.plans[name].standing.superseded:
            return self.plans[name]
        plan = drafts.plan(name, self._upstreams)
        if plan.capability.kind != "subscription":
            plan.handler = compile_plan(plan)
            if len(drafts.fingerprints) > KEPT_COMPILED:
                plan.handler = Dormant(plan, compile_plan)
        return plan

    def _receive_snapshot(self, state: bytes) -> None:
        self._pushed = state
        self._arrived.set()

    def _receive_pauses(self, state: bytes) -> None:
        self._pauses = msgspec.json.decode(state, type=list[Pause])
        self._apply_pauses()

    def _apply_pauses(self) -> None:
        for name, plan in self.plans.items():
            plan.standing.pause = next((p for p in self._pauses if p.stops(self.agent, name, plan.capability)), None)
        for listener in self.listeners:
            listener()
