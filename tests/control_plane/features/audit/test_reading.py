import json
import random
import time

import pytest

from agent_reach.core.audit.outcomes import summary
from agent_reach.core.audit.record import SEQUEL, Record
from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit import search
from control_plane.features.audit.readable import readable
from control_plane.features.audit.report import report
from control_plane.features.audit.sequels import described
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import tallies
from control_plane.features.audit.tally import DAY, MINUTE, WEEK
from control_plane.features.audit.tree import tree_of

NOW = time.time_ns() // 1000


def call(age=1, **fields):
    usual = {"run_id": "run", "capability": "a.get", "status": "STATUS_OK", "code": "", "trace_id": "trace"}
    usual |= {"cost_micros": 0, "latency_us": 1000, "params": "{}", "context": "", "details": ""}
    return Record(NOW - age, **usual | fields)


def reported(store, **request):
    store.fold()
    return report(store, pb.ReportRequest(**request))


def test_a_report_agrees_with_the_records_at_every_step(store):
    chance = random.Random(1)
    records = [call(chance.randrange(1, 50 * MINUTE), latency_us=int(chance.lognormvariate(9, 1))) for _ in range(999)]
    for batch in (0, 1, 1, 2):
        store.append("support", str(batch), records[batch::3])
        store.fold()
    latencies, steps = sorted(record.latency_us for record in records), set()
    for age in (55 * MINUTE, 300 * MINUTE, DAY, 30 * DAY, 400 * DAY):
        made = reported(store, since_us=NOW - age)
        steps.add(made.step_us)
        assert made.total.calls == sum(step.calls for step in made.series) == 999
        assert (made.total.p50_us, made.total.p95_us) == pytest.approx((latencies[499], latencies[949]), rel=0.1)
    assert len(steps) == 5


def test_a_call_and_its_cost_are_counted_once(store):
    store.is_known = lambda name: name != "made.up"
    denied = {"status": "STATUS_DENIED", "code": "NOT_ALLOWED"}
    flow, step = call(capability="flow", cost_micros=7, nested_micros=5), call(nested=1, cost_micros=5)
    store.append("support", "1", [flow, step, call(kind=SEQUEL), call(capability="made.up", **denied)])
    made = reported(store)
    assert (made.total.calls, made.total.succeeded, made.total.denied, made.total.cost_micros) == (2, 1, 1, 7)
    assert {each.name: each.cost_micros for each in made.capabilities} == {"flow": 2, "a.get": 5, "(unknown)": 0}
    assert list(made.total.causes) == [pb.FailureCause(code="NOT_ALLOWED", calls=1)]
    assert reported(store, capability="a.*").total.calls == 1


def test_short_steps_are_dropped_once_no_report_can_use_them(store):
    store.append("support", "1", [call()])
    store.fold()
    AuditStore(store.database, lambda: time.time() + 4 * 86400).prune(0)
    assert {row.step_us for row in search.rows(store.engine, tallies.select())} == {DAY, WEEK}


@pytest.mark.parametrize(("text", "wanted"), [("", range(100)), ("o_7", [7, *range(70, 80)]), ("%", [])])
def test_pages_miss_and_repeat_nothing(store, monkeypatch, text, wanted):
    monkeypatch.setattr(search, "READ_FOR_TEXT", 9)
    store.append("support", "1", [call(1000 - n // 3, params=f'{{"order":"O_{n}"}}') for n in range(100)])
    found, place = search.browse(store.engine, query := pb.AuditQuery(text=text, limit=4), None)
    while place:
        page, place = search.browse(store.engine, query, place)
        found += page
    assert [json.loads(row.params)["order"] for row in found] == [f"O_{n}" for n in reversed(wanted)]


def test_a_tree_takes_other_runs_calls_only_if_made_for_it_and_survives_a_cycle(store):
    own = [call(9, call_id="a"), call(2, call_id="a", kind=SEQUEL), call(5, call_id="c", parent_id="b")]
    cycle = [call(4, call_id="x", parent_id="y"), call(3, call_id="y", parent_id="x")]
    others = [call(20, run_id="theirs", call_id="b", parent_id="a"), call(7, run_id="theirs", call_id="stranger")]
    store.append("support", "1", own + cycle + others)
    tree = tree_of(store.engine, pb.TraceRequest(id="run"))
    drawn = [(node.depth, json.loads(node.record_json)["call_id"]) for node in tree.nodes]
    assert drawn == [(0, "a"), (1, "b"), (2, "c"), (1, "a"), (0, "x"), (1, "y")]


def test_a_faulty_record_can_still_be_read(store):
    store.append("support", "1", [call(params="{", details='{"attempts":3}')])
    (row,), _ = search.browse(store.engine, pb.AuditQuery(), None)
    assert readable(row)["params"] == {"$unreadable": "{"}


def found(store, **query):
    return described(store.engine, search.browse(store.engine, pb.AuditQuery(**query), None)[0])


def test_a_day_has_no_call_that_is_older_and_none_that_retention_is_about_to_delete(store):
    store.append("support", "1", [call(DAY + age * MINUTE) for age in (30, 1, -10, -30)])
    assert reported(store, since_us=NOW - DAY).total.calls == 2
    store.retention_us = DAY - 20 * MINUTE
    assert reported(store, since_us=NOW - 7 * DAY).total.calls == 1


def test_a_settled_action_is_shown_found_and_counted_as_it_stands_now(store):
    lost = {"kind": "action", "status": "STATUS_ERROR", "code": "OUTCOME_UNKNOWN", "attempts": 1}
    settled = {"kind": SEQUEL, "details": '{"settled_by":"lead"}'}
    calls = [call(9, call_id=name, **lost) for name in ("paid", "unpaid", "open")]
    sequels = [
        call(call_id="paid", **settled),
        call(call_id="unpaid", status="STATUS_ERROR", code="NOT_APPLIED", **settled),
    ]
    store.append("support", "1", calls + sequels)

    assert {each["call_id"]: (summary(each), each["outcome"]["changed"]) for each in found(store, outcome="any")} == {
        "paid": ("ok, settled by lead", "yes"),
        "unpaid": ("NOT_APPLIED, settled by lead", "no"),
        "open": ("OUTCOME_UNKNOWN", "maybe"),
    }
    assert [each["call_id"] for each in found(store, outcome="OUTCOME_UNKNOWN")] == ["open"]
    total = reported(store).total
    assert (total.succeeded, {each.code: each.calls for each in total.causes}) == (
        1,
        {"NOT_APPLIED": 1, "OUTCOME_UNKNOWN": 1},
    )


def test_an_approval_is_no_refusal_and_answers_each_call_that_asked_for_it(store):
    asked = {"status": "STATUS_DENIED", "code": "APPROVAL_REQUIRED"}
    requests = [call(9, call_id=name, trace_id=name, details='{"approval":"a1"}', **asked) for name in "ab"]
    decided = '{"approval":"a1","decision":"approved","by":"lead"}'
    store.append("support", "1", [*requests, call(call_id="a", trace_id="a", kind=SEQUEL, details=decided, **asked)])

    assert list(map(summary, found(store))) == [
        "later: approved by lead",
        *["APPROVAL_REQUIRED, then approved by lead"] * 2,
    ]
    assert len(found(store, failed=True)) == len(found(store, status="STATUS_DENIED")) == 2


def test_text_is_found_in_a_result_and_in_any_case_of_any_alphabet(store):
    records = {
        "order": call(shown='{"number":"A-1042"}'),
        "french": call(params='{"name":"Émile"}'),
        "other": call(params='{"name":"Smile"}'),
        "russian": call(context='{"user":"Жанна (1)"}'),
        "quoted": call(params=json.dumps({"size": '5" nail'})),
    }
    for name, record in records.items():
        record.run_id = name
    store.append("support", "1", list(records.values()))
    for text, name in {"a-1042": "order", "émile": "french", "жАННА (1": "russian", '5" NAIL': "quoted"}.items():
        assert [each["run_id"] for each in found(store, text=text)] == [name]


def test_a_bare_word_matches_the_names_that_contain_it_unless_it_is_a_name(store):
    store.append("support", "1", [call(capability=name) for name in ("orders.get", "get", "stock.get")])
    store.fold()
    for typed, names in {"orders": ["orders.get"], "get": ["get"], "orders.g": []}.items():
        assert [
            each["capability"] for each in found(store, capability=search.pattern_for(store.engine, typed))
        ] == names


def test_a_tree_that_is_cut_short_still_has_the_call_that_was_asked_for(store, monkeypatch):
    for module in ("search", "tree"):
        monkeypatch.setattr(f"control_plane.features.audit.{module}.MAX_TREE", 60)
    store.append("support", "1", [call(1000 - number) for number in range(200)])
    last = found(store)[0]["id"]
    tree = tree_of(store.engine, pb.TraceRequest(id="run", record_id=last))
    assert tree.truncated
    assert last in [json.loads(node.record_json)["id"] for node in tree.nodes]
