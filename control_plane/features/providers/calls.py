"""The `Relay` service: calls to functions."""

import secrets
import time

from agent_reach.common.failure import Code, Failure
from agent_reach.common.providers import denial
from agent_reach.core.providers import extend, provider_of
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.app.core import Core
from control_plane.features.providers.sessions import unsent
from control_plane.features.providers.switchboard import Switchboard
from control_plane.features.tasks.board import takes_part
from control_plane.state.rpc import allow

NO_INSTANCE = "no process that provides it is running"


async def admit(core: Core, sender: str, invocation: Invocation, *, task: bool) -> str:
    """Stamps the sender on an invocation, and returns the agent that provides it. Raises `Failure`."""
    name, version, lineage = invocation.capability, core.registry.current, invocation.lineage
    capability = version.catalog.capabilities[name] if version.grants(sender, name) else None
    if not (capability and provider_of(capability) and task == ("task" in capability.request)):
        raise Failure(Code.NOT_ALLOWED, "This agent has no such capability.", "Check the name.")
    extend(lineage, version.catalog, sender, name)
    # Or an outsider could name another's run, and have one of its participants read its state out.
    run = (lineage.owner, invocation.run_id, invocation.context)
    if not (lineage.owner and await takes_part(core.redis, sender, *run)):
        lineage.owner = sender
    return provider_of(capability)


class RelayService:
    def __init__(self, core: Core, switchboard: Switchboard) -> None:
        self._core, self._switchboard = core, switchboard

    @allow(Role.AGENT)
    async def invoke(self, invocation: Invocation, caller: Identity) -> Answer:
        try:
            provider = await admit(self._core, caller.name, invocation, task=False)
        except Failure as failure:
            return denial(failure)
        name, answer = invocation.capability, unsent(NO_INSTANCE)
        invocation.id, invocation.step = secrets.token_hex(16), Invocation.STEP_CALL
        tried: set[str] = set()
        while answer.kind == Answer.KIND_UNSENT and (candidates := self._switchboard.candidates(provider, name, tried)):
            instance, started = self._switchboard.best(candidates, name), time.monotonic()
            tried.add(instance.name)
            answer = await self._switchboard.ask(instance, invocation)
            if answer.kind != Answer.KIND_REFUSED:
                score = self._switchboard.score(instance.name, name)
                score.note(answer.kind == Answer.KIND_RESULT, time.monotonic() - started)
        return answer
