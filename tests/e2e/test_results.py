"""The allowlist, the gate and refs, through real processes."""

import copy

import pytest
from aiohttp import web

from agent_reach import Status
from agent_reach.core.results.tokens import estimate
from tests.support.processes import eventually
from tests.support.stack import Stack, reach
from tests.support.upstream import Upstream

ROWS = [
    {"id": n, "status": "error" if n % 40 == 0 else "ok", "note": f"Row {n}. " * 30, "pin": "4711", "salary": 9}
    for n in range(200)
]
ALLOWED = [{"id": row["id"], "status": row["status"], "note": row["note"], "pin": "[redacted]"} for row in ROWS]
MADE = {"id": 7, "title": "Crash", "user": {f"{name}_url": "https://example.com/users/ann" for name in "abcdefgh"}}
RESULT = {"fields": ["id", "status", "note", "pin"], "redact": {"fields": ["pin"]}, "next_steps": ["Read one row."]}


def capability(path, kind="query", **more):
    return {"kind": kind, "connector": "api", "description": "Read.", "request": {"path": path}, **more}


@pytest.fixture(scope="module")
def catalog():
    with Upstream() as upstream:
        upstream.on("/rows", ROWS)
        upstream.on("/one", {"id": "seven", "log": "long"})
        upstream.on("/bad", lambda _: web.json_response({"message": "Wrong pin 4711", "pin": "4711"}, status=400))
        upstream.on("/file", {"name": "a.txt", "content": "".join(f"line {n}\n" for n in range(1, 3001))})
        upstream.on("/made", MADE)
        upstream.on("/merged/3", lambda _: web.Response(status=204))
        upstream.on("/page", lambda _: web.json_response([1, 2], headers={"X-Total-Count": "135"}))
        allow = [{"capability": "*", "actions": True}]
        yield {
            "connectors": {"api": {"http": {"base_url": upstream.url}}},
            "capabilities": {
                "rows": capability("/rows", result=RESULT),
                "newest": capability("/rows", result={"fields": ["id"], "max_items": 2, "newest_by": "id"}),
                "one": capability("/one"),
                "file": capability("/file", result={"max_fetch_tokens": 2000}),
                "make": capability("/made", "action"),
                "merge": capability("/merged/{index}", "action", input={"properties": {"index": {"type": "integer"}}}),
                "page": capability("/page", cache={"ttl": "1m"}),
                "long_page": capability("/page", result={"max_items": 1}),
                "paged": {"kind": "query", "description": "Read.", "steps": [{"id": "list", "capability": "page"}]},
                "lazy": capability("/one", result={"on_demand": ["log"]}),
                "bad": capability("/bad", result=RESULT),
                "drifted": capability("/one", "action", output={"properties": {"id": {"type": "integer"}}}),
            },
            "agents": {"support": {"allow": allow}, "other": {"allow": allow}},
        }


@pytest.fixture(scope="module")
def stack(tmp_path_factory, catalog):
    with Stack(tmp_path_factory.mktemp("results")) as stack:
        stack.apply(catalog)
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client("support")


def test_a_small_result_comes_whole_with_its_source(client):
    outcome = client.call("one")
    assert (outcome.truncated, outcome.ref) == (False, "")
    assert outcome.text.startswith('{"id":"seven","log":"long"}\nSource: one via api, 20')


@pytest.mark.parametrize("max_tokens", [0, 250, 3000])
def test_all_the_text_that_a_model_reads_fits(client, max_tokens):
    outcome = client.call("rows", max_tokens=max_tokens)
    assert 0.7 <= estimate(outcome.text.encode()) / (max_tokens or 800) <= 1
    assert outcome.truncated
    assert outcome.data[0]["id"] == 0
    assert outcome.ref in outcome.text
    assert outcome.text.endswith("Next: Read one row.")


def test_full_skips_the_gate_but_not_the_allowlist_or_redaction(client):
    outcome = client.call("rows", full=True)
    assert (outcome.data, outcome.truncated) == (ALLOWED, False)


def test_fetch_pages_through_exactly_the_allowed_result(client):
    ref, rows = client.call("rows").ref, []
    while (page := client.fetch(ref, offset=len(rows), max_tokens=4000)).truncated:
        rows += page.data
    assert rows + page.data == ALLOWED
    assert client.fetch(ref, offset=5, full=True).data == ALLOWED[5:]


def test_fetch_answers_a_query_and_names_the_first_source(client):
    first = client.call("rows")
    assert "status: ok (195), error (5)" in first.summary
    outcome = client.fetch(first.ref, "[?status=='error'].id")
    assert (outcome.data, outcome.source) == ([0, 40, 80, 120, 160], first.source)


@pytest.mark.parametrize("path", ["[?", "|".join(["[@,@]"] * 60)])
def test_a_bad_or_exploding_path_is_refused(client, path):
    assert client.fetch(client.call("rows").ref, path).error.code == "INVALID_PARAMS"


def test_a_long_file_is_searched_and_read_by_line_up_to_the_catalogs_ceiling(client):
    first = client.call("file", brief=True)
    assert "find or lines" in first.summary
    assert client.fetch(first.ref, find="LINE 2400").data == {"content:2400": "line 2400"}
    assert client.fetch(first.ref, lines="7-8").data == "line 7\nline 8\n"
    most = client.call("reach.fetch", {"ref": first.ref, "lines": "1-3000", "max_tokens": 10**6})
    assert 1500 < estimate(most.text.encode()) <= 2000
    assert "max_tokens is at most 2000" in most.summary


def test_only_a_brief_call_gets_an_actions_reply_shortened(client):
    assert client.call("make").data == MADE
    brief = client.call("make", brief=True)
    assert (brief.summary, brief.data) == ("Done: make.", {"id": 7, "title": "Crash"})
    assert client.fetch(brief.ref).data == MADE


def test_an_action_with_an_empty_reply_reads_as_done(client):
    assert client.call("merge", {"index": 3}).text.startswith("Done.\nSource:")
    assert client.call("merge", {"index": 3}, brief=True).text.startswith("Done: merge, index 3.\nSource:")


def test_one_page_is_announced_also_from_the_cache_a_ref_and_through_a_workflow(client):
    for outcome in (client.call("page"), client.call("page")):
        assert (outcome.status, outcome.data) == (Status.OK, [1, 2])
        assert "135 in all. There is more after these 2 items" in outcome.summary
    kept = client.call("long_page")
    assert client.fetch(kept.ref, "length(@)").summary == "This ref holds only one page of the list."
    assert client.call("paged").summary == "These steps read only one page of a longer list: list."


def test_offsets_continue_in_the_order_that_was_shown(client):
    outcome = client.call("newest")
    assert outcome.data == [{"id": 199}, {"id": 198}]
    assert client.fetch(outcome.ref, offset=2).data[0] == {"id": 197}


def test_an_on_demand_field_comes_only_when_fetched(client):
    outcome = client.call("lazy")
    assert (outcome.data, outcome.summary) == ({"id": "seven"}, "On demand: log.")
    assert client.fetch(outcome.ref, "log").data == "long"


def test_a_ref_works_at_once_on_any_sidecar_of_its_agent_for_its_end_user_alone(stack, client):
    sibling, stranger, ann = stack.client("support"), stack.client("other"), {"user": "ann"}
    ref = client.call("rows", context=ann).ref
    assert sibling.fetch(ref, "[150]", context=ann).data == ALLOWED[150]
    unknown = client.fetch("0" * 16).error
    for caller, context in [(client, {"user": "bob"}), (sibling, {}), (stranger, ann)]:
        assert caller.fetch(ref, context=context).error == unknown


def test_fetch_checks_the_grant_and_the_allowlist_again(stack, client, catalog):
    ref = client.call("rows").ref
    revoked, narrowed, reworded = (copy.deepcopy(catalog) for _ in range(3))
    revoked["agents"]["support"] = {"allow": [{"capability": "one"}]}
    narrowed["capabilities"]["rows"]["result"]["fields"] = ["id"]
    reworded["capabilities"]["rows"]["description"] = "Read the rows."
    for changed, status in [(revoked, Status.DENIED), (narrowed, Status.DENIED), (reworded, Status.OK)]:
        stack.apply(changed)
        assert client.fetch(ref).status == status


def test_a_failure_is_redacted_everywhere_that_it_is_repeated(stack, client):
    outcome = client.call("bad")
    assert "Wrong pin [redacted]" in outcome.text
    assert "pin 4711" not in str(outcome.message) + str(stack.audit(capability="bad"))
    assert outcome.source.startswith("bad via api")


def test_a_long_failure_fits_too(client):
    outcome = client.call("one", {f"unknown_parameter_{n}": n for n in range(300)}, max_tokens=200)
    assert outcome.error.code == "INVALID_PARAMS"
    assert estimate(outcome.text.encode()) <= 200


def test_drift_is_withheld_and_the_operator_is_told(stack, client):
    outcome = client.call("drifted")
    assert (outcome.error.code, outcome.data) == ("SCHEMA_UNSAFE", None)
    assert "The action took effect" in outcome.text
    [notice] = eventually(lambda: stack.records("inbox"), "a notice")
    assert (notice["kind"], notice["subject"]) == ("drift", "drifted")
    assert "id is a string, not integer" in notice["message"]


def test_a_bad_output_schema_is_refused_with_its_line(tmp_path):
    path = tmp_path / "catalog.yaml"
    path.write_text("capabilities:\n  a:\n    kind: query\n    description: A.\n    output:\n      type: objekt\n")
    done = reach("validate", path, check=False)
    assert done.returncode == 1
    assert "catalog.yaml:6" in done.stderr


def test_without_a_control_plane_a_sidecar_serves_its_own_refs(stack):
    replica = stack.start_control_plane()
    client = stack.client(stack.start_sidecar("support", control_plane=replica))
    before = client.call("rows").ref
    replica.kill()
    after = client.call("rows").ref
    assert [client.fetch(ref, "[199].id").data for ref in (before, after)] == [199, 199]
    assert client.fetch("0" * 16).error.code == "UNAVAILABLE"
