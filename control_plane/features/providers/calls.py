"""Admits invocations of functions and tasks, and serves `Relay`, which calls functions."""

import secrets
import time
from collections.abc import Mapping

from redis.asyncio import Redis

from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Failure
from agent_reach.common.providers import denial
from agent_reach.core.providers import extend, provider_of
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.features.providers.router import Router
from control_plane.features.providers.sessions import unsent
from control_plane.features.registry.registry import Registry
from control_plane.features.users.service import Users
from control_plane.state.rpc import allow

NO_INSTANCE = "no process that provides it is running"

LIFETIME = 86_400


class Admission:
    def __init__(self, redis: Redis, registry: Registry, users: Users) -> None:
        self._redis, self._registry, self._users = redis, registry, users

    async def admit(self, sender: str, invocation: Invocation, seconds: float, *, task: bool) -> str:
        """Stamps the sender on an invocation, and returns the agent that provides it. Raises `Failure`.

        That agent may act for the invocation's verified end user for `seconds`.
        """
        name, version, lineage = invocation.capability, self._registry.current, invocation.lineage
        capability = version.catalog.capabilities[name] if version.grants(sender, name) else None
        if not (capability and provider_of(capability) and task == ("task" in capability.request)):
            raise Failure(Code.NOT_ALLOWED, "This agent has no such capability.", "Check the name.")
        extend(lineage, version.catalog, sender, name)
        await self._users.hand_on(sender, provider_of(capability), invocation, seconds)
        # Without this check, an outsider could name another agent's run, and have a participant read its state out.
        run = (lineage.owner, invocation.run_id, invocation.context)
        if not (lineage.owner and await takes_part(self._redis, sender, *run)):
            lineage.owner = sender
        return provider_of(capability)

    async def allow_time(self, receiver: str, task: Invocation, seconds: float) -> None:
        """Lets the receiver act for the task's end user until the deadline that was agreed. Raises `Failure`."""
        if task.lineage.delegation:
            await self._users.hand_on(receiver, receiver, task, seconds)


class RelayService:
    def __init__(self, admission: Admission, router: Router) -> None:
        self._admission, self._router = admission, router

    @allow(Role.AGENT)
    async def invoke(self, invocation: Invocation, caller: Identity) -> Answer:
        try:
            seconds = invocation.lineage.time_left_ms / 1000
            provider = await self._admission.admit(caller.name, invocation, seconds, task=False)
        except Failure as failure:
            return denial(failure)
        name, answer = invocation.capability, unsent(NO_INSTANCE)
        invocation.id, invocation.step = secrets.token_hex(16), Invocation.STEP_CALL
        tried: set[str] = set()
        while answer.kind == Answer.KIND_UNSENT and (candidates := self._router.candidates(provider, name, tried)):
            instance, started = self._router.best(candidates, name), time.monotonic()
            tried.add(instance.name)
            answer = await self._router.ask(instance, invocation)
            if answer.kind != Answer.KIND_REFUSED:
                score = self._router.score(instance.name, name)
                score.note(answer.kind == Answer.KIND_RESULT, time.monotonic() - started)
        return answer


def run_key(owner: str, run_id: str, context: Mapping[str, str], part: str) -> str:
    return f"reach:{{tasks}}:run:{digest([owner, run_id, dict(context)])}:{part}"


async def takes_part(redis: Redis, agent: str, owner: str, run_id: str, context: Mapping[str, str]) -> bool:
    """Whether an agent began a run, or has been handed one of its tasks."""
    return agent == owner or bool(await redis.sismember(run_key(owner, run_id, context, "participants"), agent))
