"""Input far past a limit is refused, by name of that limit, under a memory cap. HTTP replies are in test_http.py."""

import grpc
import httpx
import pytest

from agent_reach.common.wire import MAX_MESSAGE_BYTES
from agent_reach.v1 import registry_pb2, registry_pb2_grpc
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from tests.support.events import HOOKS, receiving_stack
from tests.support.excess import MIB, check_refused, excess_catalog, excesses
from tests.support.memory import cap_memory, memory
from tests.support.processes import free_port

TIMES = 20
MEMORY_CAP = 384 * MIB
ORDINARY = pb.Call(capability="rows", params_json='{"n":1}')
EXCESSES = excesses(TIMES)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with receiving_stack(tmp_path_factory.mktemp("stack")) as stack:
        catalog = excess_catalog(tmp_path_factory.mktemp("data"), TIMES)
        catalog["connectors"]["hooks"] = HOOKS
        catalog["capabilities"]["changed"] = {"kind": "subscription", "connector": "hooks", "description": "News."}
        stack.apply(catalog)
        stack.mcp_address = f"127.0.0.1:{free_port()}"
        sidecar = stack.start_sidecar("bench", "--mcp-listen", stack.mcp_address)
        stack.call = SidecarStub(stack.enter_context(sidecar.channel())).ReachOnce
        stack.call(ORDINARY)
        for process in (sidecar, stack.control_plane):
            cap_memory(process.pid, MEMORY_CAP)
        yield stack


@pytest.fixture(autouse=True)
def unharmed(stack):
    yield
    assert stack.call(ORDINARY).data_json == '[{"i":1}]'
    assert max(memory(process.pid, "VmHWM") for process in (*stack.sidecars, stack.control_plane)) < MEMORY_CAP


def endless(chunk):
    """More than the cap, with no length declared."""
    return (chunk * MIB for _ in range(2 * MEMORY_CAP // MIB))


@pytest.mark.parametrize("name", EXCESSES)
def test_a_call_past_a_limit_is_refused(stack, name):
    check_refused(stack.call(EXCESSES[name].call), EXCESSES[name])


def test_a_message_past_grpcs_limit_is_refused(stack):
    with pytest.raises(grpc.RpcError) as refusal:
        stack.call(pb.Call(capability="rows", params_json=" " * MAX_MESSAGE_BYTES))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_an_mcp_request_past_its_limit_is_refused(stack):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    with httpx.Client(trust_env=False, timeout=60) as client:
        assert client.post(f"http://{stack.mcp_address}/mcp", content=endless(b" "), headers=headers).status_code == 413


def test_a_webhook_past_its_limits_is_refused(stack):
    assert "at most 1,048,576 bytes" in stack.hooks.post("hooks", content=endless(b" ")).text
    assert "nested" in stack.hooks.deliver("hooks", b"[" * 500_000 + b"]" * 500_000).text


@pytest.mark.parametrize("depth", [101, 4_000_000])
def test_a_catalog_that_nests_too_deep_is_refused(stack, depth):
    request = registry_pb2.ApplyRequest(part="deep", document_json=f'{{"agents":{"[" * depth}{"]" * depth}}}')
    with pytest.raises(grpc.RpcError, match="nested"):
        stack.rpc(registry_pb2_grpc.RegistryStub, "Apply", request)
