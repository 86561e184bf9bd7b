import pytest

from agent_reach.catalog.model import Capability
from agent_reach.common.failure import Failure
from agent_reach.core.search.groups import browse


def get(path, *tags):
    return Capability(kind="query", description="", tags=tags, request={"method": "GET", "path": path})


CATALOG = {
    **{f"git.issue{n}": get("/api/v1/repos/{repo}/issues", "Tracker") for n in range(20)},
    **{f"git.pull{n}": get("/api/v1/repos/{repo}/pulls/{id}.json") for n in range(20)},
    **{f"flat.tool{n}": Capability(kind="query", description="") for n in range(70)},
    **{f"single{n // 2}.tool{n}": Capability(kind="query", description="") for n in range(300)},
    "ping": get("/"),
}


def test_a_large_group_shows_the_groups_in_it_and_a_small_one_its_capabilities():
    assert browse(CATALOG, "git", 0).subgroups == {"git/repos/issues": 20, "git/repos/pulls": 20}
    for group in "git/repos/issues", "issues", "tracker":
        assert browse(CATALOG, group, 0).names == [f"git.issue{n}" for n in range(20)]


def test_browsing_from_the_top_reaches_every_capability_once():
    reached, waiting = [], [("/", 0)]
    for group, offset in waiting:
        page = browse(CATALOG, group, offset)
        assert len(page.names) <= 30
        reached += page.names
        waiting += [(each, 0) for each in page.subgroups] + [(group, page.next_offset)] * bool(page.next_offset)
    assert sorted(reached) == sorted(CATALOG)


def test_an_unknown_group_is_refused_with_the_nearest():
    with pytest.raises(Failure, match="Did you mean git/repos/issues"):
        browse(CATALOG, "git/repo/issues", 0)
