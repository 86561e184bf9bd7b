"""Resolve with no model: words alone, policy, health, learning and calls by intent."""

import copy
import json

import pytest

from agent_reach import Client, ReachError
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.resolve_pb2 import LessonFilter
from agent_reach.v1.resolve_pb2_grpc import CatalogCareStub
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from sidecar.pipeline.table import KEPT_COMPILED
from tests.support.processes import eventually
from tests.support.resolve import catalog_for


@pytest.fixture(scope="module")
def catalog(stack, upstream):
    catalog = catalog_for(upstream.url)
    stack.apply(catalog)
    return catalog


@pytest.fixture(scope="module")
def sidecar(stack, catalog):
    return stack.start_sidecar("support")


@pytest.fixture
def client(stack, sidecar, request):
    return stack.client(sidecar).run(request.node.name, context={"user": "ann"})


def test_numpy_is_not_loaded_until_the_first_resolve(sidecar, client):
    def loaded():
        with open(f"/proc/{sidecar.pid}/maps") as maps:  # noqa: PTH123
            return {name for line in maps for name in ("numpy", "onnxruntime") if name in line}

    assert client.call("tickets.get", {"id": 1}).ok
    assert loaded() == set()
    client.resolve("read a ticket")
    assert loaded() == {"numpy"}


def test_a_candidate_is_ready_to_call_and_the_answer_admits_that_it_had_only_words(client):
    found = client.resolve("open a new support ticket")
    best = found.candidates[0]
    assert (best.capability, best.kind) == ("tickets.create", "action")
    assert best.input_schema["properties"] == {"project": {"type": "string", "enum": ["CS"]}, "password": {}}
    assert "Not for: reporting an outage" in best.description
    assert 'Sample result: {"id":7}' in best.description
    assert "words alone, because no embedding model is set" in found.note
    assert client.resolve("帮我查询工单").names[0] == "tickets.get"


def test_forbidden_indirect_and_deprecated_capabilities_are_never_offered(client):
    for intent in ("payroll.read", "read the salary of an employee", "tickets.old", "tickets.inner", "ticket"):
        found = client.resolve(intent, min_confidence=0, top_k=50)
        assert not {"payroll.read", "tickets.old", "tickets.inner"} & set(found.names)
        assert "payroll" not in found.note


def test_when_nothing_fits_the_answer_is_empty_and_says_why(client):
    found = client.resolve("compose a symphony for the orchestra in the style of Brahms")
    assert not found.candidates
    assert found.note.startswith("Nothing fits")


@pytest.mark.parametrize(
    ("intent", "options", "code"),
    [(" ", {}, "INVALID_PARAMS"), ("x" * 8001, {}, "TOO_LARGE"), ("x", {"min_confidence": 50}, "INVALID_PARAMS")],
    ids=["empty", "long", "threshold"],
)
def test_a_bad_request_is_refused_with_its_cause(client, intent, options, code):
    with pytest.raises(ReachError, match=code):
        client.resolve(intent, **options)


def test_a_half_closed_stream_gets_every_answer(sidecar):
    requests = [pb.ResolveRequest(id=n, intent="weather forecast" if n % 2 else "") for n in range(40)]
    with sidecar.channel() as channel:
        answers = {answer.id: answer for answer in SidecarStub(channel).Resolve(iter(requests))}
    assert [bool(answers[n].candidates) for n in range(40)] == [False, True] * 20


def test_a_cached_answer_follows_the_snapshot(stack, catalog, client):
    assert "parcels.track" not in client.resolve("track my parcel", min_confidence=0).names
    grown = copy.deepcopy(catalog)
    grown["capabilities"]["parcels.track"] = catalog["capabilities"]["weather.get"] | {"description": "Track a parcel."}
    grown["agents"]["support"]["allow"].append({"capability": "parcels.track"})
    stack.apply(grown)
    assert client.resolve("track my parcel").names[0] == "parcels.track"
    stack.apply(catalog)
    assert "parcels.track" not in client.resolve("track my parcel", min_confidence=0).names


def test_a_capability_in_a_very_large_catalog_is_found_and_called(stack, catalog, client):
    filler = {f"invoices.n{n}": catalog["capabilities"]["payroll.read"] for n in range(KEPT_COMPILED)}
    stack.apply({"capabilities": filler}, part="filler")
    try:
        assert client.resolve("weather forecast").names[0] == "weather.get"
        assert client.call("invoices.n7").data["path"] == "/payroll"
        assert client.call("tickets.get", {"number": 1}).error.code == "INVALID_PARAMS"
    finally:
        stack.apply({}, part="filler")


def test_a_best_match_that_is_down_is_left_out_and_named(stack, client):
    stack.reach("pause", "--capability", "tickets.get")
    try:
        eventually(lambda: "tickets.get" not in client.resolve("read ticket 5").names)
        assert "The best match, tickets.get, is down: it is paused." in client.resolve("read ticket 5").note
        assert client.call("", {"id": 5}, intent="read ticket 5").error.code == "UNRESOLVED"
    finally:
        stack.reach("resume", "--capability", "tickets.get")
        eventually(lambda: "tickets.get" in client.resolve("read ticket 5").names)


def test_an_intent_runs_a_clear_query_and_shares_no_result(client):
    for city in ("Oslo", "Osaka"):
        outcome = client.call("", {"city": city}, intent="get the weather forecast")
        assert outcome.data["path"] == f"/weather/{city}"
        assert outcome.source.startswith("weather.get")


@pytest.mark.parametrize(
    ("intent", "params", "why"),
    [
        ("tickets.create", {"project": "CS"}, "is not a query"),
        ("get the weather forecast", {"town": "Oslo"}, "town: not a parameter"),
        ("list the invoices", {}, "clearly the one meant"),
    ],
)
def test_an_intent_otherwise_returns_the_candidates_and_runs_nothing(client, upstream, intent, params, why):
    before = len(upstream.seen)
    outcome = client.call("", params, intent=intent)
    assert outcome.error.code == "UNRESOLVED"
    assert why in outcome.error.message
    assert outcome.data["candidates"][0]["input_schema"]["type"] == "object"
    assert len(upstream.seen) == before


def test_a_call_that_follows_a_resolve_says_so_in_the_audit_without_its_secrets(stack, client):
    found = client.resolve("open a support ticket for ann@example.com with Swordfish, order 4711")
    assert client.call("tickets.create", {"project": "CS", "password": "Swordfish"}, context={"user": "bob"}).ok
    assert client.call("tickets.create", {"project": "CS", "password": "Swordfish"}).ok
    other_user, follower = stack.audit(2, run_id=client._client.bound["run_id"])
    assert "resolve" not in other_user["details"]
    intent = "open a support ticket for *** with ***, order ***"
    assert follower["details"]["resolve"] == {"intent": intent, "candidates": found.names}


def test_without_a_run_a_call_follows_only_the_last_resolve(stack, sidecar):
    client = stack.client(sidecar)
    client.resolve("read a ticket")
    client.resolve("weather forecast")
    calls = client.call("tickets.get", {"id": 1}), client.call("weather.get", {"city": "Oslo"})
    assert ["resolve" in stack.audit(trace_id=call.trace_id)[0]["details"] for call in calls] == [False, True]
    weather = LessonFilter(capability="weather.get")
    eventually(lambda: stack.rpc(CatalogCareStub, "ForgetLessons", weather).count, "the lesson")


def test_use_teaches_only_this_agent_and_feedback_unlearns_for_good(stack, client):
    intent = "list the invoices still outstanding"

    def best():
        return client.resolve(intent).names[0]

    assert best() == "invoices.paid"
    assert client.call("invoices.unpaid").ok
    eventually(lambda: best() == "invoices.unpaid", "the lesson")
    assert stack.records("resolve", intent, "--as-agent", "support")[0]["capability"] == "invoices.unpaid"
    assert stack.records("resolve", intent, "--as-agent", "clerk")[0]["capability"] == "invoices.paid"

    assert client.call("reach.feedback", {"capability": "invoices.unpaid", "helpful": False}).data["intent"] == intent
    assert best() == "invoices.paid"
    assert client.call("invoices.unpaid").ok
    client.resolve("list the invoices that are settled")
    assert client.call("invoices.paid").ok
    eventually(lambda: stack.rpc(CatalogCareStub, "ListLessons", LessonFilter(capability="invoices.paid")).lessons)
    lessons = stack.records("learned", "--agent", "support")
    assert [each["verdict"] for each in lessons if each["capability"] == "invoices.unpaid"] == ["rejected"]


def test_a_call_answers_the_step_that_it_fits_best_and_a_read_answers_no_change(stack, client):
    run = client.run("steps")
    for intent in "weather forecast for a city", "read one ticket on weather", "add a weather ticket":
        assert "weather.get" in run.resolve(intent, min_confidence=0).names
    assert run.call("weather.get", {"city": "Oslo"}).ok
    learned = eventually(
        lambda: json.loads(stack.reach("learned", "--capability", "weather.get", "--json").stdout or "null")
    )
    assert learned["intent"] == "weather forecast for a city"
    stack.reach("unlearn", "--capability", "weather.get")


def test_feedback_teaches_any_granted_capability_until_it_is_reset(stack, client):
    def feedback(capability, **more):
        return client.call("reach.feedback", {"capability": capability, "helpful": True, **more})

    assert feedback("payroll.read", intent="umbrella").error.code == "NOT_ALLOWED"
    assert feedback("weather.get").error.code == "INVALID_PARAMS"
    assert feedback("weather.get", intent="Do I need an umbrella?").ok
    assert client.resolve("do i need an umbrella").names[0] == "weather.get"
    assert stack.reach("unlearn", "--capability", "weather.get").stdout == "Intents forgotten: 1.\n"
    eventually(lambda: not client.resolve("do i need an umbrella").candidates)


def test_care_reports_coverage_unanswered_intents_and_confusable_pairs(stack, client):
    for number in range(100, 140):
        client.resolve(f"juggle {number} flaming torches")

    def report():
        records = stack.records("care", "--agent", "support")
        return {"section": "unanswered", "agent": "support", "count": 40, "intent": torches} in records and records

    torches = "juggle *** flaming torches"
    sections = {record["section"]: record for record in reversed(eventually(report))}
    assert 0 <= sections["coverage"]["answered"] <= sections["coverage"]["asked"] - 40
    assert (sections["confusable"]["first"], sections["confusable"]["second"]) == ("invoices.paid", "invoices.unpaid")
    assert "unused" not in sections


def test_the_command_prints_candidates_and_fails_when_there_are_none(stack, sidecar):
    printed = stack.reach("resolve", "weather forecast", "--sidecar", sidecar.address, "--json")
    assert json.loads(printed.stdout.splitlines()[0])["capability"] == "weather.get"
    refused = stack.reach("resolve", "juggle", "--sidecar", sidecar.address, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "Nothing fits" in refused.stderr


def test_without_its_control_plane_a_sidecar_answers_from_words_and_says_so(stack, sidecar):
    stack.control_plane.kill()
    with Client(sidecar.address) as client:
        eventually(lambda: "control plane cannot be reached" in client.resolve("weather forecast").note)
        assert client.resolve("weather forecast").names[0] == "weather.get"
