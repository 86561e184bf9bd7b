import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.testing.stack import running


def test_a_mistake_in_the_catalog_is_raised_with_its_place(tmp_path):
    (tmp_path / "catalog.yaml").write_text("agents: {clerk: {}}\nagnets: {}\n")

    with pytest.raises(CatalogError, match=r"catalog.yaml:2.*Did you mean") as raised, running(tmp_path):
        pass
    assert [problem.place for problem in raised.value.problems] == [("agnets",)]


def test_a_server_that_cannot_start_is_named(tmp_path):
    (tmp_path / "catalog.yaml").write_text("agents: {clerk: {}}\n")

    with (
        pytest.raises(ChildProcessError, match="sidecar of clerk exited"),
        running(tmp_path, env={"REACH_MAX_IN_FLIGHT": "many"}),
    ):
        pass
