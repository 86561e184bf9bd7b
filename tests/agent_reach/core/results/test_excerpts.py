import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.common.exact_json import loads
from agent_reach.core.results.excerpts import lines_of, matches_in

TEXT = "".join(f"line {n}\r\n" if n != 2400 else "Retry_Limit = (7)\r\n" for n in range(1, 3001))
FILE = {"name": "big.py", "sha": "abc", "content": TEXT}
ISSUES = [{"id": n, "title": f"Bug {n}", "closed_at": None, "user": {"login": f"u{n % 50}"}} for n in range(200)]


def found(value, text, lines="", offset=0, tokens=750):
    gated = matches_in(value, text, lines, offset, tokens)
    assert gated.fits(tokens)
    return gated.summary, loads(gated.data_json)


@pytest.mark.parametrize(("value", "place"), [(TEXT, "2400"), (FILE, "content:2400"), ({"a": [TEXT]}, "a[0]:2400")])
def test_a_line_is_found_by_literal_text_in_any_case_and_read_by_its_number(value, place):
    assert found(value, "limit = (7") == ("1 match.", {place: "Retry_Limit = (7)"})
    assert loads(lines_of(value, "2399-2400", 750).data_json) == "line 2399\r\nRetry_Limit = (7)\r\n"


def test_a_matching_record_comes_with_its_identifiers_and_the_field_that_matched():
    summary, data = found({"issues": ISSUES}, "U49")
    assert summary == "4 of 200 records match."
    assert data["issues[99]"] == {"id": 99, "title": "Bug 99", "user": {"login": "u49"}}
    _, data = found([issue | {"team": {"city": "Oslo"}} for issue in ISSUES], "oslo")
    assert data["[0]"]["team.city"] == "Oslo"


def test_a_long_text_in_a_record_gives_only_its_matching_lines():
    _, data = found([FILE, FILE | {"content": "a\nb"}], "retry")
    assert list(data) == ["[0]", "[0].content:2400"]
    assert data["[0]"]["name"] == "big.py"


def test_names_of_fields_match_only_if_no_value_does():
    assert list(found([*ISSUES, {"id": 200, "title": "Closed"}], "closed")[1]) == ["[200]"]
    assert found({"db": {"timeout": 5}}, "timeout")[1] == {"db.timeout": 5}


def test_a_match_in_a_very_long_line_gives_its_offset():
    text = "x" * 5000 + "needle" + "y" * 5000
    [(place, part)] = found(text, "needle")[1].items()
    assert "needle" in part
    assert text[int(place.removeprefix("1@")) :].startswith(part)


def test_matches_page_by_offset_and_can_be_kept_to_a_range():
    summary, first = found(TEXT, "line 1")
    assert summary.startswith("1111 matches.")
    _, second = found(TEXT, "line 1", offset=int(re.search(r"Next offset: (\d+)", summary)[1]))
    places = [*first, *second]
    assert places == [str(n) for n in range(1, 3001) if str(n)[0] == "1"][: len(places)]
    assert list(found(FILE, "line 1", "15-25")[1]) == [f"content:{n}" for n in range(15, 20)]


def test_ranges_of_lines_join_to_give_the_text():
    joined, wanted = "", "1-"
    while (gated := lines_of(FILE, wanted, 8000)).truncated:
        joined, wanted = joined + loads(gated.data_json), re.search(r'Next lines: "(.*)"', gated.summary)[1]
    assert joined + loads(gated.data_json) == TEXT


def test_a_line_that_does_not_fit_goes_on_by_offset():
    gated = lines_of({"log": "a\n" + "word " * 9000}, "2", 750)
    assert gated.fits(750)
    assert re.search("with path log.*from offset 2", gated.summary)


@pytest.mark.parametrize(
    ("value", "wanted", "message"),
    [(FILE, "3001", "content has lines 1-3000"), (FILE, "top", "such as"), (ISSUES, "1-5", "no long text")],
)
def test_a_range_that_cannot_be_read_says_why(value, wanted, message):
    with pytest.raises(ValueError, match=message):
        lines_of(value, wanted, 750)


@settings(max_examples=60, deadline=None)
@given(st.text("ab\n", max_size=60), st.text("ab", min_size=1, max_size=3))
def test_find_gives_the_lines_that_grep_would(text, wanted):
    lines = f"{text}\n".split("\n")
    assert found(f"{text}\n", wanted)[1] == {str(n): line for n, line in enumerate(lines, 1) if wanted in line}
