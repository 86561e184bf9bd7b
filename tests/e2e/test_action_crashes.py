"""No action happens twice, whatever is dropped or killed. `make actions-chaos` runs the long form."""

import asyncio
import os
import random
from collections import Counter

import pytest

from agent_reach import AsyncClient
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from tests.support.careless import METHODS, TIMEOUT, CarelessUpstream, careless_capabilities, insist, new_traceparent
from tests.support.processes import eventually
from tests.support.stack import Stack

SEED = int(os.environ.get("SEED", "1"))
CALLERS = 32


def catalog(url):
    return {
        "connectors": {"api": {"http": {"base_url": url}, "breaker": {"failures": 10_000}}},
        "capabilities": careless_capabilities("api", after="1s"),
        "agents": {"worker": {"allow": [{"capability": "*", "actions": True}]}},
    }


class Storm:
    def __init__(self, stack, actions):
        self.stack, self.actions = stack, actions
        self.begun, self.succeeded, self.answers = 0, set(), Counter()

    async def run(self, kills):
        async with (
            AsyncClient(self.stack.sidecars[0].address) as one,
            AsyncClient(self.stack.sidecars[1].address) as two,
        ):
            self._gate = asyncio.Condition()
            self._allowed = 0
            await asyncio.gather(self._kill(kills), *(self._caller([one, two]) for _ in range(CALLERS)))

    async def _kill(self, kills):
        """Each victim dies with calls in flight, and the next kill waits until it is back."""
        dice = random.Random(SEED)
        victims = [self.stack.sidecars[0], self.stack.control_plane, self.stack.redis, self.stack.sidecars[1]]
        share = self.actions // kills
        for kill in range(kills):
            async with self._gate:
                self._allowed = (kill + 1) * share if kill < kills - 1 else self.actions
                self._gate.notify_all()
            moment = kill * share + dice.randrange(share // 2, share)
            while self.begun < moment:
                await asyncio.sleep(0.001)
            await asyncio.sleep(dice.uniform(0, 0.02))
            victim = victims[kill % len(victims)]
            victim.kill()
            await asyncio.to_thread(victim.start)

    async def _caller(self, clients):
        while True:
            async with self._gate:
                await self._gate.wait_for(lambda: self.begun < self._allowed or self.begun == self.actions)
                if self.begun == self.actions:
                    self._gate.notify_all()
                    return
                n, self.begun = self.begun, self.begun + 1
            await self._insist(clients, n)

    async def _insist(self, clients, n):
        dice = random.Random(f"{SEED} caller {n}")
        capability = f"{METHODS[n % len(METHODS)]}.{dice.choice(['blind', 'verified'])}"

        async def call(**options):
            outcome = await dice.choice(clients).call(
                capability, {"n": n}, timeout=TIMEOUT, traceparent=new_traceparent(), **options
            )
            self.answers[outcome.status.name if outcome.ok else outcome.error.code] += 1
            return outcome

        if await insist(dice, f"key-{n}", call):
            self.succeeded.add(str(n))


@pytest.mark.parametrize(
    ("actions", "kills"), [(140, 3), pytest.param(2000, 24, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
async def test_no_effect_is_doubled_invented_or_unrecorded(tmp_path, upstream, actions, kills):
    careless = CarelessUpstream(upstream, SEED)
    with Stack(tmp_path, redis_options=["--appendonly", "yes", "--appendfsync", "always"]) as stack:
        stack.apply(catalog(upstream.url))
        for sidecar in [stack.start_sidecar("worker", wait=False) for _ in range(2)]:
            sidecar.wait_until_ready()
        storm = Storm(stack, actions)
        await storm.run(kills)

        def unrecorded():
            recorded = {record["trace_id"] for record in stack.audit() if record["code"] in ("", "OUTCOME_UNKNOWN")}
            return {effect.trace for effect in list(careless.effects)} - recorded

        doubled = [int(n) for n, count in careless.counts.items() if count > 1]
        invented = storm.succeeded - careless.counts.keys()
        print(f"\nSeed {SEED}: {actions} actions, {kills} kills, {len(careless.effects)} effects")
        print(f"Doubled: {len(doubled)}. Successes: {len(storm.succeeded)}, with no effect: {len(invented)}.")
        print(f"Answers: {dict(storm.answers)}\nFaults: {dict(careless.faults)}")
        print(f"Dropped on a reused connection: {dict(careless.dropped_on_reused)}")
        assert not doubled, [record for record in stack.audit() if record["params"].get("n") in doubled]
        assert not invented
        eventually(lambda: not unrecorded(), "an audit record of every effect")
        assert len(storm.succeeded) > actions / 2, "refusing everything would pass the checks above"
        assert actions < 2000 or all(careless.dropped_on_reused[method] for method in METHODS)
        assert not stack.rpc(ActionsStub, "List", pb.ListActionsRequest()).writes_lost
