"""Whatever a value is, templates and encoders carry it unchanged, and the gate invents and loses nothing."""

import re
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from agent_reach.catalog.results import ResultSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import encode, loads
from agent_reach.connectors.http import xml_values
from agent_reach.connectors.http.styles import percent_encode
from agent_reach.core.results.allowlist import Fields
from agent_reach.core.results.gate import Gate, page
from agent_reach.templates import Text, compile_value, literal, scope_of
from tests.properties.effort import trying

texts = st.text() | st.text('{}ab./%&<>"\\\r\n 工🙂')
numbers = st.integers() | st.integers(2**53, 2**80) | st.decimals(allow_nan=False, allow_infinity=False, places=12)
names = st.sampled_from(["id", "name", "items", "secret"])
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner),
    max_leaves=10,
)
records = st.lists(st.dictionaries(names, values), min_size=1, max_size=4).map(lambda rows: rows * 8)


def leaves(value, path=()):
    """Each scalar, with the keys that lead to it."""
    if isinstance(value, dict):
        return [leaf for key, member in value.items() for leaf in leaves(member, (*path, key))]
    return [leaf for item in value for leaf in leaves(item, path)] if isinstance(value, list) else [(path, value)]


@trying(50)
@given(values)
def test_a_whole_placeholder_carries_any_value_exactly(value):
    rendered = compile_value({"a": ["{a}"], "b": "{b.0.c}"})(scope_of({"a": value, "b": [{"c": value}]}, {}))
    assert loads(encode(rendered)) == {"a": [value], "b": value}


@trying(50)
@given(st.lists(st.sampled_from(["{", "}", "a", ".", "{a}", " "])).map("".join))
def test_any_text_can_be_written_as_a_template(text):
    assert Text(literal(text)).render({}) == text


@trying(50)
@given(texts, texts)
def test_any_text_stays_one_segment_of_a_path(first, second):
    path = Text("/x/{a}/{b}").render({"a": first, "b": second}, percent_encode)
    assert not set(path) & set("?# \r\n")
    assert list(map(unquote, path.split("/"))) == ["", "x", first, second]


@trying(50)
@given(texts.map(lambda text: re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)))
def test_any_text_that_xml_can_carry_is_read_back_the_same(text):
    document = {"a": {"@b": text, "c": [text, text]}}
    assert xml_values.read(xml_values.write(document, {}), ()) == document


@trying(50)
@given(values, st.sets(st.lists(names, min_size=1, max_size=2).map(tuple), min_size=1, max_size=3))
def test_an_allowlist_passes_what_it_names_and_nothing_else(value, paths):
    whole = {"id": value, "items": [value]}
    named = [leaf for leaf in leaves(whole) if leaf[1] is not None and any(leaf[0][: len(p)] == p for p in paths)]
    assert [leaf for leaf in leaves(Fields(paths).apply(whole)) if leaf[1] is not None] == named


@trying(50)
@given(records | values, st.integers(60, 600))
def test_the_gate_shows_no_number_that_the_result_lacks_at_that_place(value, tokens):
    gated = Gate(parse(ResultSpec, {})).fit(value, tokens)
    shown = [leaf for leaf in leaves(loads(gated.data_json)) if not isinstance(leaf[1], str | None)]
    assert gated.fits(tokens)
    assert all(leaf in leaves(value) for leaf in shown)


@trying(30)
@given(records | texts.map(lambda text: text * 30), st.integers(100, 600))
def test_paging_always_moves_on_and_skips_nothing(value, tokens):
    offset = 0
    while True:
        gated = page(value, offset, tokens)
        shown, onward = loads(gated.data_json), re.search(r"Next offset: (\d+)", gated.summary)
        assert gated.fits(tokens)
        assert gated.truncated or shown == value[offset:]
        if not onward:
            break
        assert int(onward[1]) == offset + len(shown) > offset
        offset = int(onward[1])
    assert offset + len(shown) == len(value) or gated.summary.startswith("Nothing fits")
