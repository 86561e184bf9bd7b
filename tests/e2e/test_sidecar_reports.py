"""What a sidecar tells the control plane is bounded, and speaks for its own agent only."""

import grpc
import pytest

from agent_reach.common.wire import bearer
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import fleet_pb2, inbox_pb2
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from agent_reach.v1.inbox_pb2_grpc import InboxStub
from control_plane.features.inbox.inbox import MAX_OPEN_FOR_AGENT
from tests.support.processes import eventually


def post(stack, agent, subject, kind="drift", message=""):
    notice = inbox_pb2.Notice(kind=kind, subject=subject, message=message)
    stack.rpc(InboxStub, "Post", notice, stack.token(Role.AGENT, agent))


def open_notices(stack, agent):
    return {notice.subject: notice for notice in stack.notices() if notice.agent == agent}


@pytest.mark.parametrize("kind", ["writes_lost", "redis", "approval", ""])
def test_a_sidecar_cannot_post_the_control_planes_kinds_of_notice(stack, kind):
    with pytest.raises(grpc.RpcError, match="audit, breaker, connector, drift"):
        post(stack, "forger", "Redis", kind)
    assert not open_notices(stack, "forger")


def test_an_agents_open_notices_are_bounded_and_crowd_out_nobody_else(stack):
    for number in range(MAX_OPEN_FOR_AGENT + 1):
        post(stack, "noisy", str(number))
    post(stack, "noisy", "0", message="updated")
    post(stack, "quiet", "heard")
    noisy = open_notices(stack, "noisy")
    assert (len(noisy), noisy["0"].message) == (MAX_OPEN_FOR_AGENT, "updated")
    assert "heard" in open_notices(stack, "quiet")

    stack.rpc(InboxStub, "Dismiss", noisy["0"])
    post(stack, "noisy", "next")
    assert "next" in open_notices(stack, "noisy")


def test_a_huge_state_is_cut_down(stack):
    state = fleet_pb2.SidecarState(name="n" * 10**5, disabled={f"c{number}": "x" * 1000 for number in range(1000)})
    with stack.control_plane.channel() as channel:
        pushes = FleetStub(channel).Watch(iter([state]), metadata=bearer(stack.token(Role.AGENT, "wordy")))
        (kept,) = eventually(lambda: stack.status().sidecars)
        pushes.cancel()
    assert kept.ByteSize() < 40_000
    assert "Each of 900 more" in kept.disabled
