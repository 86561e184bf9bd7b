import json
from pathlib import Path

import pytest

from agent_reach.cli.starter.imports import with_command
from agent_reach.core.policy.grants import slice_for
from agent_reach.validation.files import CatalogFiles
from tests.support.grpc_servers import library_descriptors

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


def document_with(tmp_path, scheme, *paths):
    operations = {path: {"get": {"operationId": path.replace("/", "_"), "responses": {}}} for path in paths}
    document = {"openapi": "3.0.0", "servers": [{"url": "http://127.0.0.1:1"}], "paths": operations}
    (tmp_path / "api.json").write_text(json.dumps(document | {"components": {"securitySchemes": scheme}}))
    return "api.json"


def test_importing_again_keeps_the_choices_and_never_loses_an_edit(reach, tmp_path):
    reach("init", document_with(tmp_path, {}, "/old", "/kept"), "--base-url", "http://127.0.0.1:2")
    with (tmp_path / "catalog.yaml").open("a") as file:
        file.write("overrides: [{capability: api.*, owner: us}]\n")
    document_with(tmp_path, {}, "/kept", "/new")

    assert "New queries: api.new.\nRemoved: api.old." in reach("import", "again").stdout

    catalog = CatalogFiles(tmp_path / "catalog.yaml").validated()
    assert {name: entry.owner for name, entry in catalog.capabilities.items()} == {"api.kept": "us", "api.new": "us"}
    assert catalog.connectors["api"].settings.base_url == "http://127.0.0.1:2"

    imported = tmp_path / "api-import.yaml"
    imported.write_text(edited := imported.read_text().replace("kind: query", "kind: action"))
    with pytest.raises(ValueError, match="has been edited"):
        reach("import", "again")
    (tmp_path / "api.json").unlink()
    with pytest.raises(ValueError, match=r"(?s)api\.json.*stays as it was"):
        reach("import", "again", "--discard-edits")
    assert imported.read_text() == edited


def test_a_secret_in_the_documents_url_is_not_written_down():
    written = with_command(["openapi", "http://me:hunter2@127.0.0.1/api?format=json&api_key=hunter2"], "")
    assert written.startswith(b"# reach import openapi 'http://127.0.0.1/api?format=json'\n")


@pytest.mark.parametrize(
    ("paths", "first"),
    [
        ("/admin/cron /version /user", "user"),
        ("/logout /admin /v2/things/all /v2/things", "v2_things"),
        ("/things /rest/api/3/myself", "rest_api_3_myself"),
    ],
)
def test_the_suggested_call_is_one_that_any_user_may_make(reach, tmp_path, paths, first):
    assert f"reach call api.{first}\n" in reach("init", document_with(tmp_path, {}, *paths.split())).stdout


@pytest.mark.parametrize(
    ("name", "description", "prefix"),
    [
        ("key", 'API tokens must be prepended with "token" followed by a space.', "token "),
        ("key", 'Token-based authentication with required prefix "Token"', "Token "),
        ("key", "The API Key with format `Token token=<API_KEY>`", "Token token="),
        ("key", "Pass the API token as the Authorization header value prefixed with SSWS: `SSWS {API Token}`", "SSWS "),
        ("key", "Example: Authorization: GenieKey eb243592-faa2", "GenieKey "),
        ("key", "Enter 'Bearer' [space] and then your token", "Bearer "),
        ("BearerToken", "", "Bearer "),
        ("BotToken", "", "Bot "),
        ("key", "Enter your API key. Both kinds work.", ""),
        ("key", 'Send the "Authorization" header with your key.', ""),
    ],
)
def test_the_word_before_a_key_is_read_from_the_document(reach, tmp_path, name, description, prefix):
    scheme = {name: {"type": "apiKey", "in": "header", "name": "Authorization", "description": description}}

    said = reach("init", document_with(tmp_path, scheme, "/user")).stdout

    assert CatalogFiles(tmp_path / "catalog.yaml").validated().credentials["api"].header.prefix == prefix
    assert (f"`Authorization: {prefix}SECRET`" if prefix else "the whole Authorization header") in said


@pytest.mark.parametrize(("file", "first_call"), [("api.graphql", "api.issues"), ("api.binpb", "api.Library.")])
def test_a_graphql_schema_or_a_descriptor_set_starts_a_project_too(reach, tmp_path, file, first_call):
    is_grpc = file.endswith(".binpb")
    schema = DOCUMENT.parents[2] / "tests/support/tracker.graphql"
    (tmp_path / file).write_bytes(library_descriptors() if is_grpc else schema.read_bytes())
    options = [file, "--name", "api", "--base-url", "http://127.0.0.1:1", "--token-env", "TOKEN"]

    said = reach("init", *options).stdout

    assert f"reach call {first_call}" in said
    assert "Set TOKEN to" in said
    assert CatalogFiles(tmp_path / "catalog.yaml").validated().connectors["api"].credential == "api"
    command = f"# reach import {'grpc' if is_grpc else 'graphql'} {' '.join(options)}\n"
    assert (tmp_path / "api-import.yaml").read_text().startswith(command)
