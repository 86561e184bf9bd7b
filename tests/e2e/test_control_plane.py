"""Applying, rolling back, pausing and revoking, with two replicas."""

import os
import subprocess
import sys

import grpc
import pytest
import redis
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from agent_reach.common.wire import bearer
from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.v1 import fleet_pb2, fleet_pb2_grpc
from tests.support.processes import eventually

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
capabilities:
  notes.read: {kind: query, connector: api, description: Read., request: {path: /notes}}
  notes.write: {kind: action, connector: api, description: Write., request: {method: POST, path: /notes}}
agents:
  writer: {allow: [{capability: notes.read}, {capability: notes.write}]}
  reader: {allow: [{capability: notes.*}]}
"""


@pytest.fixture(scope="module")
def catalog(upstream):
    return CATALOG % {"url": upstream.url}


@pytest.fixture(scope="module")
def replica(stack):
    return stack.start_control_plane()


@pytest.fixture(scope="module")
def writer(stack, replica, catalog):
    """Its sidecar is on the second replica, and every command goes to the first."""
    stack.apply(catalog)
    return stack.client(stack.start_sidecar("writer", control_plane=replica))


def code_of(outcome):
    return outcome.error.code if outcome.error else "OK"


def test_apply_shows_its_difference_and_rollback_undoes_it(stack, writer, catalog, tmp_path):
    file = tmp_path / "catalog.yaml"
    file.write_text(catalog.replace(", {capability: notes.write}", ""))
    version = stack.status().version

    assert "~ agents.writer.allow" in stack.reach("apply", file, "--dry-run").stdout
    assert stack.status().version == version

    assert f"version {version + 1}" in stack.reach("apply", file).stdout
    eventually(lambda: code_of(writer.call("notes.write")) == "NOT_ALLOWED")
    eventually(lambda: [(s["agent"], s["version"]) for s in stack.records("status")] == [("writer", version + 1)])

    stack.reach("rollback-catalog")
    eventually(lambda: writer.call("notes.write").ok)
    assert stack.records("versions")[0]["change"] == f"restored {version}"


def test_a_bad_catalog_is_refused_with_file_line_and_fix_and_the_running_one_stays(stack, writer, catalog, tmp_path):
    file = tmp_path / "catalog.yaml"
    file.write_text(catalog.replace("kind: action, connector: api", "kind: action, connector: apy"))
    version = stack.status().version
    refused = stack.reach("apply", file, check=False)
    assert refused.returncode == 1
    assert f"{file}:6" in refused.stderr
    assert "Did you mean 'api'?" in refused.stderr
    assert stack.status().version == version
    assert writer.call("notes.read").ok


def test_parts_are_replaced_alone_and_cannot_take_each_others_names(stack, writer, tmp_path):
    team = "capabilities:\n  notes.%s: {kind: query, connector: api, description: More., request: {path: /more}}"
    stack.apply(team % "more", part="team")
    assert {"notes.more"} == {d.place.removeprefix("capabilities.") for d in stack.apply({}, part="team").differences}
    (tmp_path / "team.yaml").write_text(team % "read")
    assert "both define it" in stack.reach("apply", tmp_path, "--part", "team", check=False).stderr


@pytest.mark.parametrize(
    ("target", "read"),
    [
        (["--agent", "writer"], "NOT_ALLOWED"),
        (["--connector", "api"], "NOT_ALLOWED"),
        (["--capability", "notes.write"], "OK"),
        (["--actions"], "OK"),
    ],
)
def test_a_pause_stops_what_it_names_and_survives_an_apply(stack, writer, catalog, target, read):
    stack.reach("pause", *target, "--reason", "incident")
    eventually(lambda: not writer.call("notes.write").ok)
    stack.apply(catalog.replace("Write.", f"Write {target[0]}."))
    assert "incident" in writer.call("notes.write").error.message
    assert code_of(writer.call("notes.read")) == read
    stack.reach("resume", *target)
    eventually(lambda: writer.call("notes.write").ok)


def test_pausing_a_mistyped_name_is_an_error(stack, writer):
    assert "Did you mean 'writer'?" in stack.reach("pause", "--agent", "writr", check=False).stderr


def test_a_sidecar_is_sent_only_its_own_slice(stack, writer):
    with stack.control_plane.channel() as channel:
        metadata = bearer(stack.token(Role.AGENT, "reader"))
        pushes = fleet_pb2_grpc.FleetStub(channel).Watch(iter([]), metadata=metadata)
        snapshot = next(push.chunk for push in pushes if push.topic == "snapshot")
    assert b"notes.read" in snapshot
    assert b"notes.write" not in snapshot
    assert b"writer" not in snapshot


def test_every_rpc_refuses_a_missing_foreign_or_expired_token(stack):
    tokens = [MasterKey("another key" * 4).issue(Role.ADMIN, "admin", 60), stack.token(lifetime=-1)]
    with stack.control_plane.channel() as channel:
        reflection = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(reflection)
        ours = [pool.FindServiceByName(name) for name in reflection.get_services() if name.startswith("agent_reach.")]
        methods = [f"/{service.full_name}/{method.name}" for service in ours for method in service.methods]
        assert len(methods) > 10
        for method in methods:
            for metadata in ((), *map(bearer, tokens)):
                with pytest.raises(grpc.RpcError) as refusal:
                    list(channel.stream_stream(method)(iter([b""]), metadata=metadata))
                assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED, method


def test_an_agents_token_is_not_an_admins(stack):
    with pytest.raises(grpc.RpcError) as refusal:
        stack.rpc(
            fleet_pb2_grpc.FleetStub, "GetStatus", fleet_pb2.GetStatusRequest(), stack.token(Role.AGENT, "writer")
        )
    assert refusal.value.code() is grpc.StatusCode.PERMISSION_DENIED


def test_a_revoked_token_stops_its_sidecar_until_the_file_holds_a_new_one(stack, writer, replica):
    sidecar = stack.start_sidecar("reader", control_plane=replica)
    reader = stack.client(sidecar)
    stack.reach("revoke-token", sidecar.token_file.read_text())
    eventually(lambda: code_of(reader.call("notes.read")) == "NOT_ALLOWED")
    eventually(lambda: not sidecar.is_ready())
    assert writer.call("notes.read").ok

    sidecar.token_file.write_text(stack.reach("token", "--agent", "reader").stdout)
    eventually(lambda: reader.call("notes.read").ok)


def test_a_token_that_expires_in_mid_stream_stops_its_sidecar(stack, writer):
    sidecar = stack.start_sidecar("reader", token="not one yet", wait=False)
    eventually(lambda: "Not connected" in sidecar.log)
    sidecar.token_file.write_text(stack.token(Role.AGENT, "reader", lifetime=3))
    eventually(lambda: "Connected to" in sidecar.log and "has expired" in sidecar.log)
    reader = stack.client(sidecar)
    eventually(lambda: code_of(reader.call("notes.read")) == "NOT_ALLOWED")


def test_an_emptied_redis_does_not_become_an_empty_snapshot(stack, writer):
    with redis.Redis.from_url(stack.redis.url) as client:
        client.flushall()
    assert stack.client("reader").call("notes.read").ok
    assert writer.call("notes.read").ok


def test_the_control_plane_does_not_start_without_a_master_key(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "REACH_MASTER_KEY"}
    command = [sys.executable, "-m", "control_plane", "--state-dir", tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "REACH_MASTER_KEY must be set" in done.stderr


def test_revoking_the_tokens_of_a_mistyped_agent_warns(stack):
    assert "no agent named 'suport'" in stack.reach("revoke-token", "--agent", "suport").stderr
