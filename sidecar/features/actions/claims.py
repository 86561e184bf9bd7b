"""The stage that keeps an action from happening twice.

- Nothing inside this stage runs without a claim, and the claim uses up the call's approvals in the same step.
- A failure frees the claim only if its effect is `NONE` and the action's state agrees. Any doubt is `OUTCOME_UNKNOWN`.
- A call that finds a claim in its way sends nothing. It waits, or gets that claim's outcome or a refusal.
- The caller is looked for after the claim is taken, because from then on a repeat elsewhere meets the claim.
"""

from dataclasses import replace
from functools import partial

from agent_reach.common.background import Background
from agent_reach.common.built_ins import RUN
from agent_reach.common.clock import Clock
from agent_reach.common.failure import Code, Effect, Failure, outcome_unknown
from agent_reach.common.params.reading import fingerprint
from agent_reach.core.actions.duplicates import Key, Keys, Phase, Relation, Step, next_step, relation_of
from agent_reach.core.actions.states import Move
from agent_reach.core.policy.approvals import may_need_approval
from agent_reach.core.untrusted.verdict import Steered
from agent_reach.v1 import actions_pb2 as pb
from sidecar.features.actions import stored
from sidecar.features.actions.duplicates import UNHEARD, Marks, chosen_key_of
from sidecar.features.actions.holds import Hold
from sidecar.features.actions.receipts import Receipts
from sidecar.features.actions.refusals import check_permitted, duplicate_of, in_progress, key_reused
from sidecar.features.actions.verify import TURN, Verifier
from sidecar.features.actions.writer import Writer
from sidecar.features.results.refs import policy_hash_of
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.caller import Stalls
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

POLL_INTERVAL = 0.05
RECEIPT_TIMEOUT_MS = 2000  # a sidecar that is alive has sent its receipt by then
_TIME_TO_ANSWER = 0.25
_GUARDS = (Code.PRECONDITION_FAILED, Code.LOOP_DETECTED, Code.BUDGET_EXCEEDED, Code.APPROVAL_REQUIRED)


class Claims:
    def __init__(self, link: Link, runner: Runner, stalls: Stalls, background: Background, clock: Clock) -> None:
        self.link, self.stalls, self.clock = link, stalls, clock
        self.writer, self.marks = Writer(link, background), Marks(link)
        self.receipts = Receipts(self.writer, background, clock)
        self.verifier = partial(Verifier, link, runner, background)

    async def close(self) -> None:
        self.receipts.close()
        await self.writer.close()

    def recall(self, plan: Plan, inner: Handler) -> Handler:
        """Answers from an earlier claim, if there is one, when a guard refuses the call. It costs others nothing."""
        return _Action(self, plan, inner).recall if _is_claimed(plan) else inner

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        if plan.capability.is_action:
            self.stalls.watch()
        if _is_claimed(plan):
            return _Action(self, plan, inner).handle

        async def approved_query(call: Call) -> Result:
            if not call.approvals:
                return await inner(call)
            hold = Hold(self.writer, self.clock, call, None, "")
            check_permitted(await hold.take())
            try:
                return await inner(call)
            except BaseException:
                if not call.action.may_have_happened:
                    hold.submit(Effect.NONE)
                raise

        return approved_query if may_need_approval(plan.agent, plan.capability, plan.grants) else inner


class _Action:
    def __init__(self, claims: Claims, plan: Plan, inner: Handler) -> None:
        self._link, self._writer, self._receipts = claims.link, claims.writer, claims.receipts
        self._stalls, self._marks, self._clock = claims.stalls, claims.marks, claims.clock
        self._name, self._cost, self._inner = plan.name, plan.capability.cost.micros, inner
        self._keys, self._upstream = Keys(plan.name, plan.capability.idempotency_key), plan.upstream
        # An upstream that honours a key answers it with the first result, whoever asks under the same credential.
        self._shared = plan.upstream if self._keys.can_collide and plan.capability.idempotency_header else None
        self._policy_hash = policy_hash_of(plan)
        verify = plan.capability.verify
        self._verifier = claims.verifier(plan, verify) if verify else None

    async def handle(self, call: Call) -> Result:
        key, identity = await self._names_of(call)
        while True:
            self._receipts.hurry(identity)
            hold = Hold(self._writer, self._clock, call, key, identity)
            verdict = await hold.take(repeat=call.request.repeat, cost=self._cost)
            if verdict.kind == pb.Verdict.KIND_GRANTED:
                return _delivered(await self._carry_out(hold, key))
            check_permitted(verdict)
            held, relation = await self._inspect(hold, verdict)
            if earlier := await self._earlier_answer(hold, held, relation):
                return _delivered(earlier)

    async def recall(self, call: Call) -> Result:
        try:
            return await self._inner(call)
        except Failure as failure:
            is_guard = failure.code in _GUARDS or isinstance(failure, Steered)
            if call.action.claimed or call.asked_approval or not is_guard:
                raise
            refusal = failure
        key, identity = await self._names_of(call)
        while True:
            self._receipts.hurry(identity)
            hold = Hold(self._writer, self._clock, call, key, identity)
            if not (verdict := await hold.probe()):
                raise refusal
            held, relation = await self._inspect(hold, verdict)
            if relation is Relation.SEPARATE and held.state in ("running", "done"):
                raise refusal
            if earlier := await self._earlier_answer(hold, held, relation):
                return _delivered(earlier)

    async def _names_of(self, call: Call) -> tuple[Key, str]:
        request = call.request
        key = self._keys.of(call.params, request.context, request.idempotency_key)
        identity = fingerprint(self._name, call.params, request.context)
        if call.key_owner and not key.made_up and self._upstream and self._upstream.delivered.is_exchanged:
            verdict = await Hold(self._writer, self._clock, call, key, identity).probe(required=True)
            key = key if verdict and verdict.kind == pb.Verdict.KIND_KEY_HELD else key.owned_by(call.key_owner)
        call.chosen_key = chosen_key_of(call, key)
        return key, identity

    async def _carry_out(self, hold: Hold, key: Key) -> Result | Failure:
        call = hold.call
        call.action.claimed, call.action.claim = True, (hold.id, hold.token)
        try:
            if self._shared and call.request.context and not self._shared.delivered.per_user:
                await self._marks.reserve_key(self._name, key, hold.id)
            await self._stalls.catch_up(call.caller)
            answer = await self._answer(hold, key.upstream)
        except BaseException:
            if call.action.may_have_happened:
                hold.submit(Effect.UNKNOWN, outcome_unknown("The call was cut short inside the sidecar."))
            else:
                hold.submit(Effect.NONE)
            raise
        effect = answer.effect if isinstance(answer, Failure) else Effect.APPLIED
        # What has had no effect is left to the recorder, unless the runner has passed it over at its deadline.
        call.action.move(effect)
        outcome = stored.pack(answer, self._policy_hash, call.end_user) if effect is Effect.APPLIED else b""
        await hold.settle(effect, answer if effect is not Effect.NONE or call.answered else None, outcome)
        if effect is Effect.APPLIED:
            self._receipts.owe(call, hold.fingerprint, hold.id, hold.token)
        elif effect is Effect.UNKNOWN and self._verifier:
            self._verifier.follow(call, pb.ActionId(id=hold.id, fingerprint=hold.fingerprint))
        return answer

    async def _answer(self, hold: Hold, key: str) -> Result | Failure:
        call = hold.call
        call.upstream_key = key
        try:
            return await self._inner(call)
        except Failure as failure:
            did_nothing = failure.effect is Effect.NONE and not call.action.may_have_happened
            if did_nothing or failure.effect is Effect.APPLIED:
                return failure
            unknown = failure if failure.code == Code.OUTCOME_UNKNOWN else outcome_unknown(failure.message)
            unknown = replace(unknown, data=failure.data)
        finally:
            call.upstream_key = call.request.idempotency_key  # the call may be started over
        call.action.move(Effect.UNKNOWN)
        if self._verifier and hold.time_left > _TIME_TO_ANSWER:
            found = await self._verifier.look(call, key, 0, hold.time_left * TURN)
            if isinstance(found, Result):
                call.notes["settled_by"] = "verify"
                return found
        return unknown

    async def _inspect(self, hold: Hold, verdict: pb.Verdict) -> tuple[pb.HeldAction, Relation]:
        """The claim that is in the way. Raises `Failure` if it has the call's key, but is another action."""
        call, same_key = hold.call, verdict.kind == pb.Verdict.KIND_KEY_HELD
        chosen_key = bool(call.chosen_key)
        run_id = None if same_key or chosen_key else call.request.run_id
        asked = pb.ActionId(id=hold.id, fingerprint=hold.fingerprint, run_id=run_id)
        held = await self._link.call(self._writer.stub.Inspect, asked)
        if held.state != "free":
            if not held.identical:
                raise key_reused()
            call.notes["action"], call.action.claim = held.id, (held.id, held.token)
        return held, relation_of(same_key=same_key, same_run=held.same_run, chosen_key=chosen_key)

    async def _earlier_answer(self, hold: Hold, held: pb.HeldAction, relation: Relation) -> Result | Failure | None:
        """What the claim that is in the way means for this call. None if it is time to try claiming again."""
        call = hold.call
        match _step(hold, held, relation):
            case Step.UNKNOWN:
                if self._verifier and await self._verifier.conclude(call, held, hold.time_left * TURN):
                    return None
                call.notes["not_resent"] = True
                return outcome_unknown("This action was sent before, and no answer came. It was not sent again.")
            case Step.REPLAY:
                return await self._replay(hold, held, relation)
            case Step.REFUSE_ONCE:
                if not await self._marks.was_refused_before(call, held.token):
                    return duplicate_of(stored.unpack(held.outcome, self._policy_hash, call.end_user))
                call.past_duplicate = held.id
                return None
            case Step.IN_PROGRESS:
                call.notes["not_resent"] = True
                return in_progress(relation)
        call.check_wanted()
        await self._clock.sleep(min(max(POLL_INTERVAL, held.age_ms / 10_000), 1, hold.time_left / 2))
        return None

    async def _replay(self, hold: Hold, held: pb.HeldAction, relation: Relation) -> Result | Failure | None:
        call, answer = hold.call, stored.unpack(held.outcome, self._policy_hash, hold.call.end_user)
        if relation is Relation.RETRY:
            if hold.key and not hold.key.made_up:
                # This key now names that action too, or sending it again would run as a deliberate repeat.
                call.approvals = ()
                verdict = await hold.take(repeat=True)
                if verdict.kind == pb.Verdict.KIND_KEY_HELD:
                    return None
                check_permitted(verdict)
                hold.submit(Effect.APPLIED, outcome=held.outcome)
                self._receipts.owe(call, hold.fingerprint, hold.id, hold.token)
            if type(answer) is Result:
                answer.degraded, answer.summary = True, f"{answer.summary} {UNHEARD}".lstrip()
        call.action.move(Move.REPLAY)
        self._receipts.owe(call, hold.fingerprint, held.id, held.token)
        return answer


def _step(hold: Hold, held: pb.HeldAction, relation: Relation) -> Step:
    if held.state == "free":
        return Step.WAIT
    phase: Phase = "running" if held.state == "running" else "unknown"
    if held.state == "done":
        phase = "unheard" if held.age_ms >= RECEIPT_TIMEOUT_MS else "fresh"
    return next_step(relation, phase, can_wait=hold.time_left > _TIME_TO_ANSWER)


def _is_claimed(plan: Plan) -> bool:
    return plan.capability.is_action and not plan.is_journaled and plan.name != RUN


def _delivered(answer: Result | Failure) -> Result:
    if isinstance(answer, Failure):
        raise answer
    return answer
