import pytest

from agent_reach.catalog.multistep import PagingSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Failure
from agent_reach.core.results.page_signs import links_in
from agent_reach.core.results.pagination import More, Pages
from agent_reach.core.results.paging_conventions import Controls
from agent_reach.replies.reply import Reply


def gathered(spec, *bodies, start=None):
    pages = Pages(parse(PagingSpec, spec), Controls({}, {}), {spec["param"]: start})
    for body in bodies:
        pages.add(body, Reply(body))
    return pages


@pytest.mark.parametrize(
    ("header", "target"),
    [
        ('</a?x=1,2>; rel="prev", </b?x=3,4>; rel="next"', "/b?x=3,4"),
        ("</b>;REL=Next", "/b"),
        ('</b>; rel="last next"', "/b"),
        ('</a>; title="x; rel=next, <y>"; rel=prev, </b>; rel=next', "/b"),
        ('</a>; rel="next-archive"', None),
        ("", None),
    ],
)
def test_the_next_link_is_found_however_it_is_spelled(header, target):
    assert links_in(header).get("next") == target


def test_an_upstream_that_ignores_the_offset_does_not_double_the_rows():
    pages = gathered({"by": "offset", "param": "skip"}, [1, 2])
    with pytest.raises(Failure, match="same page again"):
        pages.add([1, 2], Reply([1, 2]))
    assert pages.result() == [1, 2]


def test_an_empty_page_with_a_cursor_is_not_the_last():
    spec = {"by": "cursor", "param": "after", "next": "body.next", "items": "data"}
    assert gathered(spec, {"data": [], "next": "b"}).position.params == {"after": "b"}


def test_more_when_ends_a_cursor_that_is_the_last_items_id():
    spec = {
        "by": "cursor",
        "param": "after",
        "next": "body.data[-1]",
        "items": "data",
        "more_when": {"body.more": True},
    }
    pages = gathered(spec, {"data": [1], "more": True}, {"data": [2], "more": False})
    assert (pages.more, pages.result()) == (More.NO, {"data": [1, 2], "more": False})


def test_page_numbers_go_on_from_the_callers():
    pages = gathered({"by": "page", "param": "p"}, ["a"], start=0)
    assert pages.what_is_left() == "There may be more after this item: call again with p = 1."


def test_a_wrong_items_path_is_an_error_and_not_an_empty_list():
    with pytest.raises(Failure, match="no rows"):
        gathered({"by": "page", "param": "p", "items": "rows"}, {"data": [1]})
