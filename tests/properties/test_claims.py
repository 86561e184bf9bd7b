"""write.lua against a model, under writes that come twice, come late, or come from one who lost the claim."""

from dataclasses import dataclass

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.core.audit.record import Record
from agent_reach.v1.actions_pb2 import Verdict
from control_plane.features.actions import keyspace
from control_plane.features.actions.claims import UNACKNOWLEDGED_FOR, ClaimMetadata, Claims, Sender, Write
from control_plane.features.actions.entries import Entry
from control_plane.state.seal import Seal
from tests.properties.clocked import on_empty_redis
from tests.properties.effort import trying

SEAL = Seal(b"a key")
ENTRY = Entry("support", Record(1, "", "refund", "STATUS_OK", "", 5, 1, "trace", "{}", "", "")).encode(SEAL)
DUE_MS = 2000
KEYS = {"a": "refund", "b": "refund", "keyless": "refund", "c": "other"}  # each with its action's fingerprint


@dataclass
class Claim:
    token: str
    due: int
    state: str = "running"
    untold_until: int = 0


class Model:
    def __init__(self):
        self.claims = {}

    def claim(self, key, token, repeat, now):
        if key in self.claims:
            return Verdict.KIND_KEY_HELD
        twins = (claim for other, claim in self.claims.items() if KEYS[other] == KEYS[key])
        if not repeat and any(twin.state != "done" or now <= twin.untold_until for twin in twins):
            return Verdict.KIND_TWIN_HELD
        self.claims[key] = Claim(token, now + DUE_MS)
        return Verdict.KIND_GRANTED

    def follow(self, key, token, news, now):
        claim = self.claims.get(key)
        if claim is None or claim.token != token or (claim.state == "done") != (news == "told"):
            return
        if news == "none" or (news == "told" and key == "keyless"):
            del self.claims[key]
        elif news == "unknown":
            claim.state = "unknown"
        else:
            claim.state, claim.untold_until = "done", now + UNACKNOWLEDGED_FOR * 1000 if news == "applied" else 0

    def states(self, now):
        return {key: "unknown" if c.state == "running" and now > c.due else c.state for key, c in self.claims.items()}


keys, recent = st.sampled_from(list(KEYS)), st.sampled_from([1, 1, 1, 2, 3])
steps = st.one_of(
    st.tuples(st.just("claim"), keys, st.sampled_from([False, False, True])),
    st.tuples(st.sampled_from(["applied", "none", "unknown"]), recent, st.sampled_from(["prompt", "late"])),
    st.tuples(st.sampled_from(["told", "again"]), recent, st.none()),
    st.tuples(st.just("wait"), st.sampled_from([DUE_MS, 3 * DUE_MS, UNACKNOWLEDGED_FOR * 1000]), st.none()),
)


@trying(60)
@given(st.lists(steps, min_size=15, max_size=40))
def test_claims_follow_the_model_and_no_effect_goes_unjournaled(redis_server, steps):
    async def scenario(redis):
        claims, model, asked, written, effects = Claims(redis), Model(), [], [], 0

        async def write(kind, key, token, *arguments):
            written.append(Write(kind, len(written) + 1, key, token, KEYS[key], (), (*arguments, "", "", "", "")[:4]))
            return (await claims.write(written[-1:], Sender("sidecar"))).verdicts[0][0]

        for step, which, how in steps:
            if step == "wait":
                await redis.advance(which)
                await claims.lapse_overdue()
            elif step == "claim":
                asked.append((which, f"token-{len(asked)}"))
                metadata = msgspec.json.encode(ClaimMetadata(which == "keyless", "support", KEYS[which], [], b""))
                expected = model.claim(*asked[-1], how, redis.now_ms)
                assert await write("claim", *asked[-1], DUE_MS, int(how), ENTRY, metadata) == expected
            elif step == "again":
                await claims.write(written[::-which], Sender("sidecar"))
            elif asked:
                key, token = asked[-min(which, len(asked))]
                await (write("told", key, token) if step == "told" else write("settle", key, token, step, how, ENTRY))
                model.follow(key, token, step, redis.now_ms)
                effects += step == "applied"
            assert {held.id: held.state for held in await claims.read(*KEYS)} == model.states(redis.now_ms)

        unsettled = {key for key, claim in model.claims.items() if claim.state != "done"}
        assert {held.id for held in await claims.unsettled()} == unsettled
        assert await redis.llen(keyspace.JOURNAL) >= effects

    on_empty_redis(redis_server, scenario)
