import gc
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.catalog.results import ResultSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import encode, loads
from agent_reach.core.results.gate import Gate, page
from agent_reach.core.results.tokens import estimate, estimate_by_sample


def gate(value, tokens=750, **result):
    compiled = Gate(parse(ResultSpec, result))
    gated = compiled.fit(compiled.arrange(value), tokens)
    assert gated.fits(tokens)
    return gated, loads(gated.data_json)


def issue(number):
    return {
        "url": f"https://example.com/api/issues/{number}",
        "milestone": None,
        "user": {"id": 5, "login": "ann", **{f"{name}_url": "https://example.com/u" for name in "abcdefgh"}},
        **{f"flag{index}": False for index in range(6)},
        "body": "It does not work. " * 40,
        "id": 9007199254740993 + number,
        "title": f"Problem {number}",
        "state": "error" if number % 40 == 39 else "open",
        "created_at": f"2024-01-{number % 28 + 1:02}",
    }


ISSUES = [issue(number) for number in range(200)]


def test_a_result_that_fits_is_untouched():
    text = b'{"price":1.10,"id":9007199254740993,"url":null}'
    gated, _ = gate(loads(text))
    assert (gated.data_json, gated.truncated) == (text, False)


def test_a_result_that_fits_to_the_token_is_whole():
    tokens = estimate(encode(ISSUES[0]))
    assert gate(ISSUES[0], tokens)[1] == ISSUES[0]
    assert gate(ISSUES[0], tokens - 1)[0].truncated


@pytest.mark.parametrize("value", [ISSUES, ISSUES[0], ["中文"] * 9000 + ["plain words"] * 9000])
def test_a_sample_gives_about_the_whole_estimate(value):
    assert estimate_by_sample(encode(value)) == pytest.approx(estimate(encode(value)), rel=0.2)


def test_what_a_person_would_keep_comes_before_urls_nulls_and_bodies():
    gated, data = gate(ISSUES)
    assert gated.truncated
    assert len(data) >= 7
    for shown, whole in zip(data, ISSUES, strict=False):
        assert all(shown[key] == whole[key] for key in ("id", "title", "state", "created_at"))
        assert not {"url", "milestone", "body"} & shown.keys()
    assert "Fields left out" in gated.summary


def test_the_summary_counts_over_the_whole_result():
    gated, data = gate(ISSUES)
    assert gated.summary.startswith(f"200 records; showing the first {len(data)}. state: open (195), error (5).")


def test_a_rare_failure_is_counted_among_many_states():
    rows = [{"id": n, "status": f"step {n % 20}"} for n in range(999)] + [{"id": 999, "status": "failed"}]
    assert "failed (1)" in gate(rows)[0].summary


def test_values_that_only_look_alike_are_counted_apart():
    rows = [{"id": n, "status": [1, "1", True, None][n % 4]} for n in range(400)]
    assert 'status: 1 (100), "1" (100), true (100), null (100).' in gate(rows)[0].summary


def test_an_envelope_keeps_its_shape_and_its_whole_cursor():
    gated, data = gate({"data": {"issues": ISSUES}, "meta": {"next_cursor": "ab" * 90, "total": 900}})
    assert data["meta"] == {"next_cursor": "ab" * 90, "total": 900}
    assert data["data"]["issues"][4]["id"] == ISSUES[4]["id"]
    assert "200 records in data.issues" in gated.summary


@pytest.mark.parametrize(
    ("record", "kept"),
    [
        ({"spec": issue(0), "metadata": {"name": "web-1"}, "status": {"phase": "Running"}}, ["web-1", "Running"]),
        ({"key": "K-1", "fields": {f"c{n}": None for n in range(400)} | {"status": {"name": "Done"}}}, ["K-1", "Done"]),
        ({"Group": [{"Blob": "x " * 900, "InstanceId": "i-1", "State": {"Name": "up"}}]}, ["i-1", "up"]),
        ({"备注": "请尽快发货" * 99, "订单号": "D1", "订单状态": "已支付"}, ["D1", "已支付"]),
        ({"a": "p", "b": "q", "c": "r", "d": "s", "e": "t", "f": "u", "g": "v"}, ["p", "v"]),
        (["p", "q", "r", "s", "t", "u"], ["p", "u"]),
        ({"link": "https://example.com/1"}, ["https://example.com/1"]),
    ],
)
def test_records_of_other_shapes_stay_recognisable(record, kept):
    gated, data = gate([record] * 300)
    assert len(data) >= 5
    assert all(encode(text) in encode(data[4]) for text in kept), gated


@pytest.mark.parametrize(
    ("apart", "alike"),
    [
        (lambda n: {"repository": {"id": n, "owner": {"login": "acme"}, "full_name": f"acme/r{n}"}}, {}),
        (lambda n: {"repository_url": f"https://example.com/acme/r{n}"}, {}),
        (lambda n: {"shop": {"id": n, "address": {"name": f"acme/r{n}"}}}, {"title": "Same", "number": 1}),
    ],
)
def test_what_tells_records_apart_comes_before_long_text(apart, alike):
    _, data = gate([issue(n) | alike | apart(n) for n in range(40)])
    assert len(data) >= 5
    assert all(f'acme/r{n}"'.encode() in encode(record) for n, record in enumerate(data))


def test_a_brief_fetch_goes_on_with_many_records_rather_than_one_whole():
    assert len(loads(page(ISSUES, 10, 750, brief=True).data_json)) > 5 > len(loads(page(ISSUES, 10, 750).data_json))


def test_a_map_keyed_by_id_is_a_list_of_records():
    gated, data = gate({f"k{n}": row for n, row in enumerate(ISSUES)})
    assert data["k4"]["title"] == "Problem 4"
    assert "error (5)" in gated.summary


def test_one_large_record_spends_its_token_budget_on_its_text():
    gated, data = gate(issue(1) | {"body": "word " * 5000})
    assert data["title"] == "Problem 1"
    assert len(data["body"]) > 1000
    assert data["body"].endswith("…")
    assert "body (25000 characters)" in gated.summary


def test_max_items_shows_the_first_even_when_all_would_fit():
    gated, data = gate({"note": "long " * 50, "rows": [1, 2, 3]}, max_items=2)
    assert (data["rows"], gated.truncated) == ([1, 2], True)
    assert "Next offset: 2, with path rows." in gated.summary


def test_the_newest_are_found_by_time_not_by_spelling():
    times = ["2024-01-01T09:00:00+08:00", None, "2024-01-01T02:00:00Z", "Mon, 01 Jan 2024 03:00:00 GMT"]
    _, data = gate([{"id": n, "at": at} for n, at in enumerate(times)], max_items=3, newest_by="at")
    assert [row["id"] for row in data] == [3, 2, 0]


def test_on_demand_fields_are_announced_and_not_sent():
    gated, data = gate([{"id": 1, "log": {"text": "x", "size": 1}}], on_demand=["log.text", "absent"])
    assert (data, gated.truncated) == ([{"id": 1, "log": {"size": 1}}], True)
    assert gated.summary.endswith("On demand: log.text.")
    assert not gate({"id": 1}, on_demand=["log"])[0].truncated


@pytest.mark.parametrize("value", [ISSUES[:30], list(range(2000)), 'a "line" 中文 🙂\n' * 500])
def test_pages_join_to_give_the_whole_value(value):
    joined, offset = value[:0], 0
    while (gated := page(value, offset, 750)).truncated:
        assert gated.fits(750)
        joined += loads(gated.data_json)
        offset = int(re.search(r"Next offset: (\d+)", gated.summary)[1])
    assert joined + loads(gated.data_json) == value


@pytest.mark.parametrize("value", [[1, 2], "ab"])
def test_an_offset_past_the_end_gives_an_empty_page(value):
    gated = page(value, 9, 750)
    assert (loads(gated.data_json), gated.truncated) == (value[:0], False)


def test_an_offset_with_nothing_to_count_is_refused():
    with pytest.raises(ValueError, match="Give a path"):
        page({"a": 1}, 1, 750)


keys = st.sampled_from(["id", "name", "status", "items", "url", "*", "", "长" * 300]) | st.text(max_size=5)
scalars = st.none() | st.booleans() | st.integers() | st.just(10**900) | st.text().map(lambda text: text * 40)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4).map(lambda items: items * 4) | st.dictionaries(keys, inner),
    max_leaves=12,
)


@settings(deadline=None, max_examples=200)
@given(values, st.integers(10, 900))
def test_any_value_fits_and_is_either_whole_or_says_so(value, tokens):
    gated, data = gate(value, tokens)
    assert gated.truncated == (data != value)


@pytest.mark.parametrize("text", ["We pay you back within 30 days. " * 20, "收到商品后三十天内可以退货。" * 7])
def test_the_first_passages_of_a_search_are_shown_whole_rather_than_all_without_their_text(text):
    passages = [{"path": f"{number}.md", "heading": "Refunds", "text": text} for number in range(10)]
    gated, shown = gate(passages)
    assert len(shown) > 1 and shown == passages[: len(shown)]
    assert f"Next offset: {len(shown)}." in gated.summary
    assert gate(passages, 150)[1][0]["text"].startswith(text[:20])


def test_the_gate_keeps_no_hold_on_a_result_that_it_has_trimmed():
    text = "line of text\n" * 10_000
    held = sys.getrefcount(text)
    gc.disable()
    try:
        assert Gate(ResultSpec()).fit({"file": {"content": text}}, 800).truncated
        assert sys.getrefcount(text) == held
    finally:
        gc.enable()
