"""Finds an instance that will take a task, and the terms on which it will.

If the instance restates the sender's terms unchanged, the task starts. Other terms go back to the sender with a token,
and the task runs on them only if the sender calls again with that token.
"""

import time
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import Redis

from agent_reach.common import exact_json
from agent_reach.common.failure import invalid_params
from agent_reach.common.providers import CONFIRMATION_REQUIRED, DECLINED, Terms, denial
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.features.providers.calls import LIFETIME, NO_INSTANCE, run_key
from control_plane.features.providers.directory import Instance
from control_plane.features.providers.router import FAILURES_TO_REPLACE, Router
from control_plane.features.providers.sessions import unsent
from control_plane.state.seal import Seal

OFFER_LIFETIME = 600


class Agreement(NamedTuple):
    instance: Instance
    terms: Terms
    replaced: bool


class Handshake:
    def __init__(self, redis: Redis, router: Router, seal: Seal, memory: Memory) -> None:
        self._redis, self._router, self._seal, self._memory = redis, router, seal, memory

    async def instance_for(self, task: Invocation, receiver: str, tried: set[str]) -> tuple[Instance, bool] | None:
        """The run's instance while it is sound, and whether it replaces an earlier one."""
        name, router = task.capability, self._router
        if not (candidates := router.candidates(receiver, name, tried)):
            return None
        sound = {n: i for n, i in candidates.items() if router.score(n, name).failures_in_a_row < FAILURES_TO_REPLACE}
        chosen = router.best(candidates, name)
        if task.run_id == task.id:  # no other task is in this task's run
            return chosen, False
        key = run_key(task.lineage.owner, task.run_id, task.context, f"instance:{name}")
        earlier: Any = await self._redis.set(key, chosen.name, ex=LIFETIME, nx=True, get=True)
        self._memory.charge(Account("records", task.lineage.hops[-1].agent), key)
        if earlier is None:
            return chosen, False
        if earlier.decode() in (sound or candidates):
            return candidates[earlier.decode()], False
        # The choice is not random, so that the concurrent tasks of a run move to the same instance.
        chosen = (sound or candidates)[min(sound or candidates, key=lambda n: exact_json.digest([key, n]))]
        await self._redis.set(key, chosen.name, ex=LIFETIME)
        return chosen, True

    async def agree(self, task: Invocation, receiver: str, confirm: str, wait: float) -> Agreement | Answer:
        give_up, answer = time.monotonic() + wait, unsent(NO_INSTANCE)
        tried: set[str] = set()
        replaced = False
        while time.monotonic() < give_up and (found := await self.instance_for(task, receiver, tried)):
            instance, replaced = found[0], replaced or found[1]
            if confirm:
                return await self._confirmed(task, confirm, instance, replaced)
            tried.add(instance.name)
            offer = Invocation()
            offer.CopyFrom(task)
            offer.id, offer.step, offer.replaced = f"offer-{task.id}", Invocation.STEP_OFFER, replaced
            offer.lineage.time_left_ms = max(int((give_up - time.monotonic()) * 1000), 1)
            answer = await self._router.ask(instance, offer)
            if answer.kind == Answer.KIND_REFUSED:
                answer.code = answer.code or DECLINED
                return answer
            if answer.kind == Answer.KIND_RESULT and (restated := _terms_in(answer)):
                if restated == Terms.read(task.terms_json):
                    return Agreement(instance, restated, replaced)
                return await self._refer(task, restated)
            self._router.score(instance.name, task.capability).note(False, 0)
            answer = unsent(f"the handshake failed ({answer.message or 'its terms are malformed'})")
        return answer

    async def _refer(self, task: Invocation, restated: Terms) -> Answer:
        token = exact_json.digest([task.id, restated])
        key, sealed = _offer_key(task, token), self._seal.encrypt(exact_json.encode(restated))
        async with self._memory.reserving(task.lineage.hops[-1].agent, len(sealed), key, under_way=True):
            await self._redis.set(key, sealed, ex=OFFER_LIFETIME)
        return Answer(
            kind=Answer.KIND_DENIED,
            code=CONFIRMATION_REQUIRED,
            message=f"{task.capability} restated the task, and has not started it.",
            suggestion=f'If the restated terms are right, make the same call with terms.confirm set to "{token}".',
            data_json=exact_json.dumps({"restated": restated, "confirm": token}),
        )

    async def _confirmed(self, task: Invocation, token: str, instance: Instance, replaced: bool) -> Agreement | Answer:
        stored: Any = await self._redis.get(_offer_key(task, token))
        if stored is None:
            minutes = OFFER_LIFETIME // 60
            reason = (
                f"terms.confirm: no terms were restated with this token for this task in the last {minutes} minutes."
            )
            return denial(invalid_params(reason))
        return Agreement(instance, Terms.read(self._seal.decrypt(stored).decode()), replaced)


def _terms_in(answer: Answer) -> Terms | None:
    try:
        return Terms.read(answer.data_json)
    except (msgspec.DecodeError, RecursionError):
        return None


def _offer_key(task: Invocation, token: str) -> str:
    """A token holds only for the sender, the end user and the parameters that it was given for."""
    subject = [task.lineage.hops[-1].agent, dict(task.context), task.capability, exact_json.loads(task.params_json)]
    return f"reach:{{tasks}}:offer:{exact_json.digest([token, subject])}"
