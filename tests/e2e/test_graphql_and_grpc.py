"""GraphQL Yoga and etcd, each imported with the real command, then read and written through a sidecar."""

import base64
import subprocess
from pathlib import Path

import pytest

from tests.support.grpc_servers import etcd_descriptors, running_etcd
from tests.support.processes import Process, free_port
from tests.support.stack import Stack, reach
from tests.support.tools import tool, tool_folder

ENV = {"TRACKER_TOKEN": "the-token-of-the-tracker"}
AGENT = 'agents: {assistant: {allow: [{capability: "*", actions: true}]}}'


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), env=ENV) as stack:
        yield stack


@pytest.fixture(scope="module")
def etcd(stack):
    with running_etcd(stack.folder) as url:
        yield url


@pytest.fixture(scope="module")
def client(stack, etcd):
    port, script = free_port(), Path(__file__).parents[1] / "support/tracker.mjs"
    tracker = Process(
        [tool("node"), script, tool_folder("graphql"), port, *ENV.values()], stack.folder / "yoga.log", port
    )
    stack.callback(tracker.kill)
    endpoint = f"http://{tracker.start().address}/graphql"
    stack.apply(reach("import", "graphql", endpoint, "--name=tracker", "--token-env", *ENV, env=ENV).stdout, "tracker")
    (descriptors := stack.folder / "etcd.binpb").write_bytes(etcd_descriptors())
    stack.apply(reach("import", "grpc", descriptors, "--name=etcd", "--base-url", etcd, "--query=Range").stdout, "etcd")
    stack.apply(AGENT)
    return stack.client("assistant")


def test_a_graphql_record_is_made_changed_and_read(client):
    made = client.call("tracker.createIssue", {"title": 'Say "hi" {id} $x', "assignee": "ada"}).data["issue"]
    assert client.call("tracker.assign", {"id": made["id"]}).data["assignee"] == "ada"
    assert client.call("tracker.assign", {"id": made["id"], "assignee": None}).data["assignee"] is None
    assert client.call("tracker.issue", {"id": made["id"]}).data["title"] == 'Say "hi" {id} $x'


def test_a_connection_says_how_to_read_its_next_page(client):
    for number in range(3):
        client.call("tracker.createIssue", {"title": f"paged {number}"})
    params = {"filter": {"or": [{"title": "paged"}]}, "first": 2}
    first = client.call("tracker.issues", params)
    assert [each["title"] for each in first.data["nodes"]] == ["paged 0", "paged 1"]
    assert 'after = "2"' in first.summary
    last = client.call("tracker.issues", params | {"after": "2"})
    assert [each["title"] for each in last.data["nodes"]] == ["paged 2"]
    assert "after" not in last.summary


def test_a_payloads_refusal_is_a_failure_that_changed_nothing(client):
    error = client.call("tracker.createIssue", {"title": " "}).error
    assert (error.code, error.message) == (
        "UPSTREAM_ERROR",
        'tracker reported a failure: "Title is blank" at input.title. Nothing was changed.',
    )


def test_errors_beside_data_leave_a_mutation_in_doubt_and_a_query_incomplete(client):
    made, again = (client.call("tracker.createIssue", {"title": "broken"}, idempotency_key="one") for _ in range(2))
    assert (made.error.code, again.error.code) == ("OUTCOME_UNKNOWN", "OUTCOME_UNKNOWN")
    assert made.data["issue"]["title"] == "broken"
    found = client.call("tracker.issues", {"filter": {"title": "broken"}})
    assert "answered only in part" in found.error.message
    assert "issues.nodes.0.votes" in found.error.message
    assert found.data["totalCount"] == 1


def test_etcd_takes_and_gives_its_keys_as_text(client, etcd):
    assert client.call("etcd.KV.Put", {"key": "/app/name", "value": "test"}).ok
    command = [tool("etcdctl"), f"--endpoints={etcd}", "get", "/app/name"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "/app/name\ntest\n"
    found = client.call("etcd.KV.Range", {"key": "/app/", "range_end": "/app0"}).data
    assert [(each["key"], each["value"], each["version"]) for each in found["kvs"]] == [("/app/name", "test", 1)]


def test_etcd_keeps_bytes_that_are_no_text(client):
    encoded = base64.b64encode(b"\xff\x00\xfe").decode()
    assert client.call("etcd.KV.Put", {"key": "raw", "value": {"base64": encoded}}).ok
    assert client.call("etcd.KV.Range", {"key": "raw"}, full=True).data["kvs"][0]["value"]["base64"] == encoded
    file = client.call("etcd.KV.Range", {"key": "raw"}).data["kvs"][0]["value"]
    assert client.call("etcd.KV.Put", {"key": "copy", "value": {"file": file}}).ok
    assert client.call("etcd.KV.Range", {"key": "copy"}, full=True).data["kvs"][0]["value"]["base64"] == encoded


def test_a_lease_id_of_64_bits_stays_exact(client):
    lease = client.call("etcd.Lease.LeaseGrant", {"ID": 2**63 - 25, "TTL": 600}).data["ID"]
    assert lease == "9223372036854775783"
    assert client.call("etcd.KV.Put", {"key": "leased", "value": "x", "lease": lease}).ok
    assert client.call("etcd.KV.Range", {"key": "leased"}).data["kvs"][0]["lease"] == lease


def test_a_transaction_that_did_not_hold_says_so(client):
    compare = [{"key": "absent", "target": "VERSION", "result": "GREATER", "version": 0}]
    outcome = client.call("etcd.KV.Txn", {"compare": compare, "success": [{"request_put": {"key": "absent"}}]})
    assert outcome.data["succeeded"] is False


def test_etcds_refusal_is_no_unknown_outcome(client):
    error = client.call("etcd.KV.Put", {"key": "orphan", "lease": 7}).error
    assert (error.code, error.message) == (
        "UPSTREAM_ERROR",
        'etcd answered NOT_FOUND: "etcdserver: requested lease not found". Nothing was changed.',
    )
