"""The claim stage, joined straight to the control plane's service on a real Redis, at a time that the test moves."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.policy.grants import Snapshot
from agent_reach.runtime.tokens import Role
from control_plane.features.actions import claims as stored_claims
from control_plane.features.actions import keyspace
from control_plane.features.actions.charges import Charges
from control_plane.features.actions.service import ActionsService
from control_plane.features.memory.memory import Memory
from control_plane.state.seal import Seal
from sidecar.features.actions.claims import Claims
from sidecar.features.actions.duplicates import mark_replays
from sidecar.pipeline.call import Call, Request, Result
from sidecar.pipeline.caller import Caller, Stalls
from sidecar.pipeline.drafts import Drafts
from tests.properties.clocked import ClockedRedis
from tests.support.redis_server import RedisServer

ACTION = {"kind": "action", "connector": "shop", "description": "Order.", "request": {"method": "POST", "path": "/"}}
CATALOG = {
    "connectors": {"shop": {"http": {"base_url": "http://shop.invalid"}}},
    "capabilities": {"order": ACTION, "pay": ACTION | {"idempotency_key": "pay-{id}", "idempotency_header": "Key"}},
    "agents": {"clerk": {"allow": [{"capability": "*", "actions": True}]}},
}
AGENT = SimpleNamespace(name="clerk", role=Role.AGENT)
SHARED_CREDENTIAL = SimpleNamespace(delivered=SimpleNamespace(per_user=False))
STEP = 0.05


class Rig:
    """It is the stage's link, its clock and its upstream. Each place where a call can be interrupted is a phase."""

    within_reach = True

    def __init__(self, redis):
        self.redis, self.background = redis, Background()
        self.now, self.sent = 1000.0, []
        self.at_phase = lambda name: None
        self.reply = asyncio.Event()
        self.reply.set()
        self.channel = SimpleNamespace(unary_unary=lambda path, **_: path.rpartition("/")[2].lower())
        seal, memory = Seal(b"a key"), Memory(redis)
        self._service = ActionsService(stored_claims.Claims(redis), seal, Charges(redis, seal, memory), memory)
        self._sleepers, self._busy = [], 0
        clock = Clock(lambda: self.now, self._sleep)
        claims = Claims(self, None, Stalls(clock, self.background), self.background, clock)
        drafts, upstreams = Drafts(Snapshot(1, "clerk", CATALOG), []), SimpleNamespace(get=lambda *_: SHARED_CREDENTIAL)
        self._plans = {name: drafts.plan(name, upstreams) for name in CATALOG["capabilities"]}
        self._stages = {name: mark_replays(p, claims.stage(p, self._upstream)) for name, p in self._plans.items()}

    async def call(self, method, request):
        self._busy += 1
        try:
            await self._phase(f"before {method}")
            reply = await getattr(self._service, method)(request, AGENT)
            await self._phase(f"after {method}")
            return reply
        finally:
            self._busy -= 1

    retry = call

    def start(self, capability="order", caller=None, **options):
        call = Call(Request(capability, {"id": 1}, **options), caller=caller or Caller(), started=self.now)
        call.plan, call.deadline = self._plans[capability], self.now + 15
        return asyncio.create_task(self._answer(call))

    async def make(self, *arguments, **options):
        [answer] = await self.finish(self.start(*arguments, **options))
        return answer

    async def finish(self, *tasks):
        await self.advance(0)
        while not all(task.done() for task in tasks):
            await self.advance(STEP)
        return [None if task.cancelled() else task.result() for task in tasks]

    async def advance(self, seconds):
        """In steps, each once all work has come to rest."""
        for step in [0] + [STEP] * round(seconds / STEP):
            self.now += step
            await self.redis.advance(round(step * 1000))
            for when, sleeper in self._sleepers:
                if when <= self.now and not sleeper.done():
                    sleeper.set_result(None)
            self._sleepers = [(when, sleeper) for when, sleeper in self._sleepers if not sleeper.done()]
            idle = 0
            while idle < 10:
                await asyncio.sleep(0)
                idle = 0 if self._busy else idle + 1

    async def unheard(self, **options):
        """An action that takes effect after its caller has gone."""
        caller = Caller()
        self.at_phase = lambda name: setattr(caller, "abandoned", caller.abandoned or name == "in flight")
        await self.make(caller=caller, **options)

    async def _answer(self, call):
        try:
            return await self._stages[call.request.capability](call)
        except Failure as failure:
            return failure
        finally:
            call.answered = True

    async def _upstream(self, call):
        await self._phase("before sending")
        call.send_action()
        self.sent.append(call.request)
        number = len(self.sent)
        await self._phase("in flight")
        await self.reply.wait()
        call.action.move(Effect.APPLIED)
        return Result({"order": number})

    async def _phase(self, name):
        self.at_phase(name)
        await asyncio.sleep(0)

    async def _sleep(self, seconds):
        self._sleepers.append((self.now + seconds, sleeper := asyncio.get_running_loop().create_future()))
        await sleeper


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture
async def rig(server):
    async with ClockedRedis(port=server.port, host="127.0.0.1") as redis:
        await redis.flushall()
        rig = Rig(redis)
        await rig.advance(0)
        yield rig
        await rig.background.close()


# The claim's write, the request, and the settlement's write.
PHASES = ["before write", "after write", "before sending", "in flight", "before write", "after write"]


@pytest.mark.parametrize("key", ["", "a key"])
@pytest.mark.parametrize("how", ["the task is cancelled", "the caller goes"])
@pytest.mark.parametrize("phase", range(len(PHASES)))
async def test_an_action_that_is_interrupted_at_any_phase_and_retried_has_one_effect(rig, phase, how, key):
    caller, passed = Caller(), []

    def interrupt(name):
        passed.append(name)
        if len(passed) == phase + 1:
            caller.abandoned = True
            if how == "the task is cancelled":
                first.cancel()

    rig.at_phase = interrupt
    first = rig.start(caller=caller, idempotency_key=key)
    await rig.finish(first)
    assert passed[: phase + 1] == PHASES[: phase + 1]
    was_sent = phase >= PHASES.index("in flight")
    assert len(rig.sent) == was_sent

    retry = await rig.make(idempotency_key=key)
    assert len(rig.sent) == 1
    if PHASES[phase] == "in flight" and how == "the task is cancelled":
        assert retry.code == "OUTCOME_UNKNOWN"
    else:
        assert (retry.data, "not sent again" in retry.summary) == ({"order": 1}, was_sent)


@pytest.mark.parametrize("phase", range(8))
async def test_a_separate_action_that_is_cancelled_while_it_is_refused_still_runs_only_once(rig, phase):
    await rig.unheard(run_id="a")
    await rig.advance(3)
    phases = itertools.count()
    rig.at_phase = lambda name: next(phases) == phase and second.cancel()
    second = rig.start(run_id="b", idempotency_key="b")
    await rig.finish(second)
    assert len(rig.sent) == 1
    answers = [await rig.make(run_id="b", idempotency_key="b") for _ in range(3)]
    assert ([each.data for each in answers[1:]], len(rig.sent)) == ([{"order": 2}] * 2, 2)


@pytest.mark.parametrize("second", [{"run_id": "b"}, {}, {"run_id": "a", "idempotency_key": "chosen"}])
async def test_a_separate_action_is_refused_once_with_the_unheard_outcome_and_then_runs(rig, second):
    await rig.unheard(run_id="a")
    refusal = await rig.make(**second)
    assert (refusal.code, refusal.retryable, refusal.data) == ("DUPLICATE_ACTION", False, {"order": 1})
    assert len(rig.sent) == 1
    again = await rig.make(**second)
    assert (again.data, again.summary, again.degraded) == ({"order": 2}, "", False)


async def test_a_retry_gets_its_own_runs_outcome_whatever_other_runs_did_since(rig):
    await rig.unheard(run_id="a")
    assert (await rig.make(run_id="b")).code == "DUPLICATE_ACTION"
    await rig.unheard(run_id="b")
    retries = [await rig.make(run_id=run, idempotency_key=run, derived_key=True) for run in "ab"]
    assert [(each.data, each.degraded) for each in retries] == [({"order": 1}, True), ({"order": 2}, True)]
    assert len(rig.sent) == 2


async def test_identical_actions_with_their_own_keys_take_turns(rig):
    rig.reply.clear()
    orders = [rig.start(idempotency_key=f"order-{number}") for number in range(10)]
    await rig.advance(1)
    assert len(rig.sent) == 1
    rig.reply.set()
    assert sorted(answer.data["order"] for answer in await rig.finish(*orders)) == list(range(1, 11))


async def test_a_separate_action_whose_turn_does_not_come_may_be_made_again(rig):
    rig.reply.clear()
    first = rig.start(run_id="a")
    await rig.advance(0)
    refusal = await rig.make(run_id="b")
    first.cancel()
    assert (refusal.code, refusal.retryable, refusal.effect) == ("IN_PROGRESS", True, Effect.NONE)


async def test_an_action_with_no_key_leaves_nothing_once_it_is_heard(rig):
    await rig.make()
    await rig.advance(1)
    assert not await rig.redis.keys(keyspace.claim("*")) + await rig.redis.keys(keyspace.duplicates("*"))


async def test_after_a_stall_an_action_waits_for_word_that_its_caller_has_gone(rig):
    stream = SimpleNamespace(requests_read=1, is_held_back=False)
    caller = Caller(stream=stream)
    rig.now += 5
    action = rig.start(caller=caller)
    for _ in range(20):  # what was written behind it during the stall
        stream.requests_read += 1
        await rig.advance(STEP)
    caller.abandoned = True
    assert ([each.code for each in await rig.finish(action)], rig.sent) == (["CALLER_GONE"], [])


async def test_after_a_stall_an_action_whose_caller_still_waits_is_sent(rig):
    rig.now += 5
    assert (await rig.make()).data == {"order": 1}


async def test_a_key_template_never_carries_two_end_users_actions_upstream(rig):
    assert (await rig.make("pay", context={"user": "a"})).data == {"order": 1}
    assert (await rig.make("pay", context={"user": "b"})).code == "KEY_REUSED"
    assert (await rig.make("pay", context={"user": "a"})).data == {"order": 1}
    assert len(rig.sent) == 1


async def test_an_end_user_whose_action_took_no_effect_does_not_keep_a_templates_key(rig):
    assert (await rig.make("pay", Caller(abandoned=True), context={"user": "a"})).code == "CALLER_GONE"
    assert (await rig.make("pay", context={"user": "b"})).data == {"order": 1}
