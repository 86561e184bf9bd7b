import asyncio

from agent_reach.common.clock import Clock
from agent_reach.core.actions.duplicates import Keys
from agent_reach.v1 import actions_pb2 as pb
from sidecar.features.actions.holds import Hold
from sidecar.pipeline.call import Call, Request


class LosesFirstVerdict:
    def __init__(self):
        self.writes = []

    def token(self):
        return "token"

    def check_room(self):
        pass

    def submit(self, write):
        self.writes.append(write)
        answer = asyncio.get_running_loop().create_future()
        answer.set_result(pb.Verdict(kind=pb.Verdict.KIND_GRANTED) if len(self.writes) > 1 else pb.Verdict())
        return answer


async def test_a_claim_whose_verdict_was_lost_is_freed_and_taken_again():
    writer = LosesFirstVerdict()
    verdict = await Hold(
        writer, Clock(), Call(Request("refund", {})), Keys("refund", None).of({}, {}, ""), "fingerprint"
    ).take()
    assert verdict.kind == pb.Verdict.KIND_GRANTED
    assert [write.WhichOneof("write") for write in writer.writes] == ["claim", "settle", "claim"]
    assert writer.writes[1].settle.effect == pb.ACTION_EFFECT_NONE
