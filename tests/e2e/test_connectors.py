"""Connectors other than HTTP, through real processes."""

import sqlite3
from contextlib import closing

import pytest

from agent_reach.catalog.documents import Document
from tests.support.mcp_server import COMMAND
from tests.support.processes import eventually
from tests.support.servers import PASSWORD, USER, running_postgresql
from tests.support.stack import Stack, reach
from tests.support.tools import tool

CATALOG = """
credentials:
  ledger: {basic: {username: %(user)s, password: {env: LEDGER_PASSWORD}}}
connectors:
  warehouse: {sql: {url: "sqlite:///%(folder)s/warehouse.db"}}
  ledger: {sql: {url: "%(ledger)s"}, credential: ledger}
  handbook: {files: {root: "%(folder)s"}}
  local: {command: {}}
capabilities:
  orders.by_customer:
    kind: query
    connector: warehouse
    description: List a customer's orders.
    input: &name {type: object, properties: {name: {type: string}}, required: [name]}
    request: {statement: "select id, total from orders where customer = :name"}
  ledger.entry:
    kind: query
    connector: ledger
    description: Read an entry.
    request:
      statement: >
        select 1234567890123456.70 as amount, timestamp '2027-01-02 03:04:05' as at, '{tag}'::text[] as tags,
        uuid 'a0eebc999c0b4ef8bb6d6bb9bd380a11' as id, bytea '\\x00ff' as raw
  handbook.read: {kind: query, connector: handbook, description: Read a page., input: *name, request: {read: "{name}"}}
  local.echo:
    kind: query
    connector: local
    description: Say a name.
    input: *name
    request: {argv: [printf, "%%s", "{name}"]}
agents:
  clerk: {allow: [{capability: "*", actions: true}]}
"""


def imported(name, *arguments):
    return Document("imported.yaml", reach("import", "mcp", "--name", name, *arguments).stdout.encode()).value


@pytest.fixture(scope="module")
def client(stack):
    folder = stack.folder / "data"
    folder.mkdir()
    (folder / "$(id).md").write_text("A page.")
    with closing(sqlite3.connect(folder / "warehouse.db")) as database:
        database.execute("create table orders as select 7 as id, 12.5 as total, 'O''Brien' as customer")
    with running_postgresql() as ledger:
        stack.apply(CATALOG % {"user": USER, "folder": folder, "ledger": ledger.url})
        stack.apply(imported("faulty", "--", *COMMAND), part="faulty")
        yield stack.client("clerk")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), env={"LEDGER_PASSWORD": PASSWORD}) as stack:
        yield stack


def test_a_statement_returns_a_list_of_row_objects(client):
    assert client.call("orders.by_customer", {"name": "O'Brien"}).data_json == '[{"id":7,"total":12.5}]'
    assert client.call("orders.by_customer", {"name": "' or 1=1 --"}).data == []


def test_a_rows_values_reach_the_agent_exactly(client):
    assert client.call("ledger.entry", full=True).data_json == (
        '[{"amount":1234567890123456.70,"at":"2027-01-02T03:04:05","tags":["tag"],'
        '"id":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","raw":{"size":2,"base64":"AP8="}}]'
    )


def test_a_callers_text_stays_text_in_a_path_and_a_command(client):
    assert client.call("handbook.read", {"name": "$(id).md"}).data == "A page."
    assert client.call("handbook.read", {"name": "../data/$(id).md"}).error.code == "INVALID_PARAMS"
    assert client.call("local.echo", {"name": "'$(id)' ../"}).data == {
        "exit_code": 0,
        "stdout": "'$(id)' ../",
        "stderr": "",
    }
    assert client.call("local.echo", {"name": "--flag"}).error.code == "INVALID_PARAMS"


def test_imported_tools_are_actions_unless_hints_are_trusted(stack, client):
    catalog = imported("docs", "--trust-hints", "--", tool("mcp-server-filesystem"), stack.folder / "data")
    kinds = {name: entry["kind"] for name, entry in catalog["capabilities"].items()}
    assert (kinds["docs.read_text_file"], kinds["docs.write_file"]) == ("query", "action")
    everything = imported("demo", "--", tool("mcp-server-everything"), "stdio")
    assert {entry["kind"] for entry in everything["capabilities"].values()} == {"action"}
    stack.apply(catalog, part="docs")
    stack.apply(everything, part="demo")

    assert client.call("demo.echo", {"message": "hi"}).data == "Echo: hi"
    assert client.call("faulty.crash").error.code == "OUTCOME_UNKNOWN"
    page = client.call("docs.read_text_file", {"path": str(stack.folder / "data/$(id).md")})
    assert page.data == {"content": "A page."}
    assert not [notice for notice in stack.records("inbox") if notice["subject"].startswith(("docs", "demo"))]


def test_a_tools_error_reaches_the_agent_with_its_structured_content(client):
    outcome = client.call("faulty.result", {"value": {"isError": True, "structuredContent": {"left": 0}}})
    assert (outcome.ok, outcome.data) == (False, {"left": 0})


def test_a_changed_definition_reaches_the_inbox_and_the_tool_still_works(stack, client):
    client.call("faulty.redefine").unwrap()
    (notice,) = eventually(lambda: [n for n in stack.records("inbox") if n["kind"] == "connector"])
    assert notice["subject"] == "faulty: the MCP tool echo has changed"
    assert client.call("faulty.echo", {"any": 1}).data == {"any": 1}


def test_an_import_from_a_server_that_does_not_start_says_why():
    done = reach("import", "mcp", "--name", "x", "--", "sh", "-c", "echo Set API_KEY first >&2", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Set API_KEY first" in done.stderr and "Traceback" not in done.stderr
