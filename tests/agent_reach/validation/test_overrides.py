import json
from pathlib import Path

import jsonschema_rs
import pytest

from agent_reach.catalog.documents import Document
from agent_reach.common.problems import CatalogError
from agent_reach.validation.editor_schema import editor_schema
from agent_reach.validation.files import CatalogFiles

IMPORTED = """\
credentials:
  git: {basic: {username: "", password: {env: SECRET}}}
connectors:
  git: {http: {base_url: "http://127.0.0.1:1", headers: {Accept: json}}, credential: git}
  wiki: {http: {base_url: "http://127.0.0.1:2"}}
capabilities:
  git.user:
    kind: query
    connector: git
    description: Read a user.
    tags: [users]
    request: {path: /user}
    result: {max_tokens: 200, redact: {fields: [token]}}
  git.merge: {kind: action, connector: git, description: Merge., request: {}, idempotency_key: "{context.a}"}
  git.page: {kind: query, connector: wiki, description: Read a page., request: {path: /page}}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The first override is on line 3 of catalog.yaml."""
    monkeypatch.chdir(tmp_path)
    Path("import.yaml").write_text(IMPORTED)

    def load(*overrides, include="[import.yaml]", path="catalog.yaml"):
        lines = "".join(f"  - {override}\n" for override in overrides)
        Path("catalog.yaml").write_text(f"include: {include}\noverrides:\n{lines}")
        files = CatalogFiles(Path(path))
        files.validated()
        return files

    return load


def test_maps_merge_other_values_replace_and_redactions_add_up(load):
    document = load(
        "{capability: git.*, tags: [all], result: {redact: {fields: [email]}, max_tokens: 300}}",
        "{capability: git.user, result: {redact: {fields: [], patterns: ['\\d{9}']}, max_tokens: 400}}",
    ).document

    user, merge, _ = document["capabilities"].values()
    assert user["tags"] == ["all"]
    assert user["result"] == {"max_tokens": 400, "redact": {"fields": ["token", "email"], "patterns": [r"\d{9}"]}}
    assert merge["result"] == {"redact": {"fields": ["email"]}, "max_tokens": 300}


@pytest.mark.parametrize(
    ("selector", "changed"),
    [
        ("connector: git", "git.user git.merge"),
        ("connector: '*', of_kind: query", "git.user git.page"),
        ("capability: '*e', connector: git", "git.merge"),
        ("capability: [git.user, git.u*, git.page]", "git.user git.page"),
    ],
)
def test_an_override_changes_what_it_selects_and_nothing_else(load, selector, changed):
    capabilities = load(f"{{{selector}, owner: us}}").document["capabilities"]
    assert [name for name, entry in capabilities.items() if "owner" in entry] == changed.split()


def test_a_connector_and_a_credential_take_their_own_keys(load):
    document = load(
        "{connector: git, http: {base_url: '${URL:-http://127.0.0.1:3}'}, rate_limit: 5/s, timeout: 3s}",
        "{connector: wiki, credential: git}",
        "{credential: git, basic: {username: bot}}",
    ).document

    git, wiki = document["connectors"].values()
    assert git["http"] == {"base_url": "http://127.0.0.1:3", "headers": {"Accept": "json"}}
    assert (git["rate_limit"], wiki["credential"]) == ("5/s", "git")
    assert document["capabilities"]["git.user"].keys() & {"rate_limit", "timeout"} == {"timeout"}
    assert document["credentials"]["git"]["basic"] == {"username": "bot", "password": {"env": "SECRET"}}


@pytest.mark.parametrize(
    ("override", "fix"),
    [
        ("{capability: git.usr, owner: us}", "No capability of this part matches 'git.usr'. Did you mean 'git.user'?"),
        ("{capability: [git.user, other.*], owner: us}", "matches 'other.*'"),
        ("{connector: gti, owner: us}", "has the connector 'gti'"),
        ("{connector: gti, read_only: true}", "No connector of this part matches 'gti'"),
        ("{capability: git.page, of_kind: action, owner: us}", "has the kind 'action'"),
        ("{capabilty: git.*, owner: us}", "Did you mean 'capability'?"),
        ("{owner: us}", "Say what it changes"),
        ("{capability: git.*}", "This changes nothing"),
        ("git.*", "Expected a map"),
        ("{capability: git.*, reslt: {}}", "Did you mean 'result'?"),
        ("{capability: git.*, read_only: true}", "This is a connector's key"),
        ("{capability: git.*, result: {redact: {feilds: [a]}}}", "Did you mean 'fields'? The same goes for 2 more."),
        ("{capability: git.*, result: {redact: {patterns: ['(']}}}", "not a regular expression"),
        ("{capability: git.user, result: null}", "cannot take it away"),
        ("{capability: git.user, result: {redact: null}}", "cannot take it away"),
        ("{capability: git.user, result: {redact: {fields: email}}}", "Expected a list"),
        ("{capability: git.*, cache: {ttl: 5s}}", "git.merge.cache: Only a query"),
        ("{connector: git, http: {base_url: 5}}", "Expected text"),
    ],
)
def test_a_mistake_in_an_override_is_given_once_with_its_own_line(load, override, fix):
    with pytest.raises(CatalogError) as error:
        load(override, "{capability: git.*, result: {redact: {patterns: [x]}}}")
    (problem,) = error.value.problems
    assert problem.where == "catalog.yaml:3" and fix in str(problem)


def test_a_setting_that_an_override_makes_wrong_names_that_override(load):
    with pytest.raises(CatalogError, match=r"import.yaml:14: .* Only an action .* at catalog.yaml:3\."):
        load("{capability: git.merge, kind: query}")


def test_origins_name_the_override_whose_value_stands(load):
    origins = load(
        "{capability: git.user, timeout: 1s, result: {redact: {fields: [a]}}}",
        "{capability: git.user, timeout: 2s, result: {redact: {fields: [b]}}}",
    ).origins()

    assert [(each.setting, each.value, each.where) for each in origins["capabilities"].pop("git.user")] == [
        ("result.redact.fields", '["a"]', "catalog.yaml:3"),
        ("timeout", '"2s"', "catalog.yaml:4"),
        ("result.redact.fields", '["b"]', "catalog.yaml:4"),
        ("", "", "import.yaml:7"),
    ]
    assert origins == {"capabilities": {}}


def test_an_included_file_is_read_once_and_its_overrides_come_first(load):
    Path("more.yaml").write_text("include: [catalog.yaml]\noverrides: [{capability: git.user, owner: them}]")
    for path in ("catalog.yaml", "."):
        files = load("{capability: git.user, owner: us}", include="[more.yaml, import.yaml]", path=path)
        assert files.document["capabilities"]["git.user"]["owner"] == "us"


@pytest.mark.parametrize(
    ("include", "fix"),
    [
        ("[gone.yaml]", "gone.yaml does not exist"),
        ("import.yaml", "Expected a list"),
        ("[../other/import.yaml]", "in this file's folder"),
        ("[/import.yaml]", "in this file's folder"),
        ("[5]", "in this file's folder"),
    ],
)
def test_only_a_file_of_the_same_folder_is_included(load, include, fix):
    with pytest.raises(CatalogError, match=f"^catalog.yaml:1: include.*{fix}"):
        load(include=include)


def test_an_editor_knows_the_keys_of_an_override(load):
    load("{capability: git.*, result: {max_items: 5}}", "{connector: git, http: {headers: {A: b}}}")
    schema, text = json.loads(json.dumps(editor_schema())), Path("catalog.yaml").read_bytes()
    assert jsonschema_rs.is_valid(schema, Document("a.yaml", text).value)
    assert not jsonschema_rs.is_valid(schema, Document("a.yaml", text.replace(b"result", b"reslt")).value)
