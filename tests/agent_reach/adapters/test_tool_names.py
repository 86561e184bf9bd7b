import re

from hypothesis import given
from hypothesis import strategies as st

from agent_reach.adapters.tools import CALL, FIND, tool_names


def test_dots_become_underscores():
    assert tool_names(["tickets.get", "a.list_all"]) == {"tickets.get": "tickets_get", "a.list_all": "a_list_all"}


def test_a_name_that_two_would_share_goes_to_neither():
    names = tool_names(["a.b_c", "a_b.c", "other.get"])
    assert "a_b_c" not in names.values() and names["other.get"] == "other_get"
    assert names["a.b_c"] == tool_names(["a.b.c", "a.b_c"])["a.b_c"]


def test_no_capability_takes_the_name_of_a_built_in_tool_or_of_another():
    suffixed = tool_names(["a.b", "a_b"])["a.b"]
    names = tool_names(["reach.fetch", "reach_fetch", FIND, CALL, "a.b", "a_b", suffixed])
    assert (names["reach.fetch"], names["a.b"]) == ("reach_fetch", suffixed)
    assert len({*names.values(), FIND, CALL}) == len(names) + 2


@given(st.sets(st.builds("{}{}".format, st.sampled_from(["a", "a" * 62]), st.text("._a", max_size=4))))
def test_names_are_valid_and_unique(capabilities):
    names = tool_names(capabilities).values()
    assert len(set(names)) == len(capabilities)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
