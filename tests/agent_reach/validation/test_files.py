import json

import jsonschema_rs
import pytest

from agent_reach.catalog.documents import Document
from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate
from agent_reach.validation.editor_schema import editor_schema
from agent_reach.validation.files import CatalogFiles

GOOD = """\
credentials:
  key: {bearer: {env: TOKEN}}
connectors:
  api:
    http: {base_url: "http://127.0.0.1:9000"}
    credential: key
capabilities:
  tickets.get:
    kind: query
    connector: api
    description: 查询工单
    input: {type: object, properties: {id: {type: integer}}, required: [id]}
    request: {path: "/tickets/{id}"}
    rate_limit: 200/min
    cost: 0.002
agents:
  support:
    allow:
      - capability: tickets.get
        params: {id: {maximum: 5}}
    budget: 2.00/day
"""


def load(folder, text, variables=None):
    (folder / "catalog.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    files = CatalogFiles(folder, variables=variables)
    try:
        validate(files.document)
    except CatalogError as error:
        raise files.located(error.problems) from None
    return files.document


@pytest.mark.parametrize(
    ("old", "new", "line", "fix"),
    [
        ("rate_limit", "rate_limt", 14, "Did you mean 'rate_limit'?"),
        ("200/min", "200 a minute", 14, "Write 200/min"),
        ("cost: 0.002", "cost: 0.0000001", 15, "at most six decimals"),
        ("cost: 0.002", "kind: action", 15, "Duplicate key 'kind', first on line 9"),
        ("kind: query", "kind: qery", 9, "Did you mean 'query'?"),
        ("    description: 查询工单\n", "", 8, "'description' is missing"),
        ("connector: api", "connector: apj", 10, "Did you mean 'api'?"),
        ("credential: key", "credential: kye", 6, "Did you mean 'key'?"),
        ("http:", "htttp:", 5, "Did you mean 'http'?"),
        ("base_url", "baseurl", 5, "Did you mean 'base_url'?"),
        ("/{id}", "/{ids}", 13, "Did you mean 'id'?"),
        ("type: integer", "type: int", 12, "Not a valid JSON Schema"),
        ("type: integer", "$ref: 'file:///etc/passwd'", 12, "Not a valid JSON Schema"),
        ("required: [id]", "required: [idd]", 12, "Did you mean 'id'?"),
        ("- capability: tickets.get", "- capability: tickets.got", 19, "Did you mean 'tickets.get'?"),
        ("{id: {maximum", "{idd: {maximum", 20, "Did you mean 'id'?"),
        ("maximum", "maximun", 20, "Did you mean 'maximum'?"),
        ("2.00/day", "2,00/day", 21, "2.00/day"),
        ("env: TOKEN", "env: REACH_MASTER_KEY", 2, "Use another variable"),
        ("agents:", "agent:", 16, "Did you mean 'agents'?"),
        ("    kind", "\tkind", 9, "Indent with spaces"),
        ("kind: query", "kind:\N{NO-BREAK SPACE}query", 10, "Line 9 has a no-break space"),
        ("credentials:", "```yaml\ncredentials:", 1, "Remove the ``` lines"),
        ("查询工单", "", 11, "got nothing. Give it a value"),
        ("9000", "${PORT}", 5, "The variable PORT is not set"),
        ("  tickets.get:", "  tickets get:", 8, "letters, digits"),
    ],
)
def test_a_mistake_is_reported_with_its_file_line_and_fix(tmp_path, old, new, line, fix):
    with pytest.raises(CatalogError) as error:
        load(tmp_path, GOOD.replace(old, new))
    assert any(p.where == f"{tmp_path / 'catalog.yaml'}:{line}" and fix in p.message for p in error.value.problems)


@pytest.mark.parametrize(
    "saved", [GOOD.encode("utf-8-sig"), GOOD.encode("utf-16"), GOOD.replace("\n", "\r\n"), f"---\n{GOOD}\n---\n"]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, GOOD)


def test_a_name_in_two_files_is_an_error_and_hidden_files_are_passed_over(tmp_path):
    (tmp_path / ".catalog.yaml").write_text(GOOD)
    assert load(tmp_path, GOOD)
    (tmp_path / "other.yml").write_text("agents:\n  support: {}")
    with pytest.raises(CatalogError, match=r"other\.yml:2: agents.support: Already defined at .*catalog\.yaml:17"):
        load(tmp_path, GOOD)


def test_an_empty_folder_is_not_an_empty_catalog(tmp_path):
    with pytest.raises(CatalogError, match="no catalog entry"):
        CatalogFiles(tmp_path)


@pytest.mark.parametrize(("name", "text"), [("vars.yaml", "PORT: 81\n"), ("staging.env", "# staging\nPORT=81\n")])
def test_variables_are_filled_in_except_in_prose(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    catalog = GOOD.replace("9000", "${PORT}${BASE:-/v1}").replace("查询工单", "Costs ${PRICE}")
    document = load(tmp_path, catalog, tmp_path / name)
    assert document["connectors"]["api"]["http"]["base_url"] == "http://127.0.0.1:81/v1"
    assert document["capabilities"]["tickets.get"]["description"] == "Costs ${PRICE}"


def test_a_variable_set_twice_is_an_error(tmp_path):
    (tmp_path / "staging.env").write_text("PORT=81\nPORT=82\n")
    with pytest.raises(CatalogError, match=r"staging\.env:2: PORT is set twice"):
        load(tmp_path, GOOD, tmp_path / "staging.env")


def test_the_editor_schema_describes_each_key_by_its_docstring():
    keys = {name: definition["properties"] for name, definition in editor_schema()["$defs"].items()}
    assert keys["PagingSpec"]["max_pages"]["description"] == "The most pages that one call reads."
    assert keys["RedactSpec"]["fields"]["description"].endswith("in their names are ignored.")  # on two lines
    assert keys["McpSettings"]["cwd"]["description"] == keys["CommandSettings"]["cwd"]["description"]  # inherited
    assert all("description" in key for key in keys["Capability"].values())


def test_the_editor_schema_agrees_with_the_loader():
    schema = json.loads(json.dumps(editor_schema()))
    assert jsonschema_rs.is_valid(schema, Document("a.yaml", GOOD.encode()).value)
    assert not jsonschema_rs.is_valid(schema, Document("a.yaml", GOOD.replace("cost", "price").encode()).value)
