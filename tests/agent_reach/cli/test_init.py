from pathlib import Path

import pytest

from agent_reach.core.policy.grants import slice_for
from agent_reach.validation.files import CatalogFiles

DOCUMENT = Path(__file__).parents[3] / "examples/tickets/openapi.yaml"


@pytest.mark.parametrize("name", ["catalog.yaml", "catalog.json", "notes.db"])
def test_nothing_is_written_if_a_file_is_in_the_way(reach, tmp_path, name):
    (tmp_path / name).write_text("mine")

    with pytest.raises(ValueError, match=f"{name} exists already"):
        reach("init")

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_a_link_that_leads_nowhere_is_not_written_through(reach, tmp_path):
    (tmp_path / "catalog.yaml").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(ValueError, match="exists already"):
        reach("init")

    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("name", ["tickets", "123", "null"])
def test_an_import_grants_the_queries_and_no_action(reach, tmp_path, name):
    said = reach("init", DOCUMENT, "--name", name, "--base-url", "http://127.0.0.1:1").stdout

    files = CatalogFiles(tmp_path / "catalog.yaml")
    granted = slice_for("assistant", files.validated(), files.document)["capabilities"]
    assert set(granted) == {f"{name}.search", f"{name}.get"}
    assert "Calls go to http://127.0.0.1:1." in said
    assert f"{name.upper()}_SECRET to the API's secret" in said
    assert f"reach call {name}.search\n" in said


def test_a_document_that_cannot_be_imported_leaves_no_file(reach, tmp_path):
    with pytest.raises(ValueError, match=r"missing\.yaml"):
        reach("init", "missing.yaml")

    assert not list(tmp_path.iterdir())
