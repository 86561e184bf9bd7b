import json
from pathlib import Path

import graphql
import pytest
from aiohttp import web

from agent_reach.catalog.documents import Document
from agent_reach.common.params.validation import Parameters
from agent_reach.validation.catalog import validate

SDL = (Path(__file__).parents[3] / "support/tracker.graphql").read_text()
INTROSPECTION = graphql.introspection_from_schema(graphql.build_schema(SDL))


@pytest.fixture
def run(reach):
    def run(*options, schema=SDL, operations=None, encoding="utf-8"):
        Path("schema").write_text(schema, encoding)
        if operations:
            Path("ops.graphql").write_text(operations)
            options = (*options, "--operations", "ops.graphql")
        return reach("import", "graphql", "schema", "--name=t", "--base-url=http://127.0.0.1:1/graphql", *options)

    return run


def capabilities(result, sdl=SDL):
    """Each is valid to us, and its operation is valid against the schema."""
    assert result.exit_code == 0, result.stderr
    document = Document("imported.yaml", result.stdout.encode()).value
    validate(document)
    schema = graphql.build_schema(sdl)
    for entry in document["capabilities"].values():
        assert not graphql.validate(schema, graphql.parse(entry["request"]["graphql"]))
    return document["capabilities"]


def text_of(capability):
    return " ".join(capability["request"]["graphql"].split())


def test_each_root_field_is_a_capability_or_is_named_as_left_out(run):
    result = run()
    found = capabilities(result)
    assert {name: entry["kind"] for name, entry in found.items()} == {
        **dict.fromkeys(["t.issues", "t.issue", "t.search", "t.oldest", "t.team"], "query"),
        **dict.fromkeys(["t.createIssue", "t.assign", "t.admin.purge", "t.admin.rename"], "action"),
    }
    assert found["t.oldest"]["deprecated"]
    assert "t.attach: left out, because it needs an Upload" in result.stderr
    assert "t.issueCreated: left out, because a GraphQL subscription" in result.stderr
    assert "# Not selected: Issue's summary, excerpt." in result.stdout


def test_a_selection_has_a_records_own_fields_and_the_names_of_its_neighbours(run):
    found = capabilities(run())
    issue = "id title state assignee due votes parent { id title } team { id name }"
    assert text_of(found["t.issue"]) == f"query issue($id: ID!) {{ issue(id: $id) {{ {issue} }} }}"
    assert text_of(found["t.team"]).endswith("{ id name state } }")
    assert "... on Team { id name Team_state: state }" in text_of(found["t.search"])
    assert "userErrors { field message }" in text_of(found["t.createIssue"])
    assert text_of(found["t.admin.rename"]).endswith("{ admin { rename(name: $name) } }")


def test_inputs_become_parameters(run):
    found = capabilities(run())
    assert found["t.createIssue"]["request"]["variables"] == {
        "input": {"title": "{title}", "assignee": "{assignee}", "due": "{due}"}
    }
    assert found["t.createIssue"]["input"]["required"] == ["title"]
    assert found["t.search"]["input"]["required"] == ["text"]
    assert found["t.search"]["input"]["properties"]["limit"] == {"type": "integer", "description": "Default: 10."}
    assert found["t.issues"]["input"]["$defs"]["IssueFilter"]["properties"]["or"]["items"] == {
        "$ref": "#/$defs/IssueFilter"
    }


def test_a_null_in_a_filter_is_not_dropped(run):
    params = {"filter": {"title": None, "state": None, "or": None}}
    checked = Parameters(capabilities(run())["t.issues"]["input"]).checked(params | {"first": None})
    assert checked == params | {"first": 25}


def test_a_field_of_a_record_is_imported_when_it_is_named(run):
    (name, issues), *others = capabilities(run("--only", "team.issues")).items()
    assert (name, others) == ("t.team.issues", [])
    assert list(issues["input"]["properties"]) == ["key", "first", "after"]
    assert (issues["paging"]["next"], issues["paging"]["items"]) == (
        "body.data.team.issues.pageInfo.endCursor",
        "nodes",
    )


def test_tables_that_all_refer_to_each_other_give_bounded_inputs_and_page_by_offset(run):
    tables = [f"t{number}" for number in range(60)]
    conditions = " ".join(f"{table}: {table}_bool_exp" for table in tables)
    sdl = "schema { query: query_root } type query_root { t0(where: t0_bool_exp, limit: Int, offset: Int): [t0!]! }"
    sdl += "type t0 { id: Int! children(limit: Int): [t0!]! }"
    sdl += "".join(f"input {table}_bool_exp {{ id: Int {conditions} }}" for table in tables)
    result = run(schema=sdl)
    entry = capabilities(result, sdl)["t.t0"]
    assert len(json.dumps(entry["input"])) < 60_000
    assert "too large to describe in full" in result.stderr
    assert (entry["paging"]["by"], entry["input"]["properties"]["limit"]["default"]) == ("offset", 25)
    assert "children" not in text_of(entry)


def test_every_form_of_a_schema_gives_the_same_capabilities(run):
    expected = capabilities(run())
    assert capabilities(run(schema=json.dumps({"data": INTROSPECTION}), encoding="utf-16")) == expected
    assert capabilities(run(schema=json.dumps(INTROSPECTION))) == expected
    subgraph = SDL.replace("type Query", "extend type Query").replace("type Team", 'type Team @key(fields: "id")')
    assert (
        capabilities(
            run(schema=subgraph.replace('@key(fields: "id") {', '@key(fields: "id")\r\n{'), encoding="utf-8-sig")
        )
        == expected
    )


OPERATIONS = """
# Lists a team's issues.
query TeamIssues($key: String!, $size: Int = 5, $cursor: String) {
  team(key: $key) { all: issues(first: $size, after: $cursor) { nodes { ...Brief } ...Paged } }
}
query Unpaged($after: String) { issues(after: $after) { nodes { id } } }
mutation Open($input: CreateIssueInput!) { createIssue(input: $input) { issue { id } } }
fragment Brief on Issue {id}
fragment Paged on IssueConnection { pageInfo { hasNextPage end: endCursor } }
fragment Unused on Team { id }
"""


def test_each_written_operation_is_a_capability_with_its_own_fragments(run):
    result = run(operations=OPERATIONS)
    found = capabilities(result)
    assert list(found) == ["t.TeamIssues", "t.Unpaged", "t.Open"]
    listing = found["t.TeamIssues"]
    assert (listing["description"], listing["input"]["required"]) == ("Lists a team's issues.", ["key"])
    assert listing["paging"] == {
        "by": "cursor",
        "param": "cursor",
        "next": "body.data.team.all.pageInfo.end",
        "more_when": {"body.data.team.all.pageInfo.hasNextPage": True},
        "items": "all.nodes",
        "follow": False,
    }
    assert "t.Unpaged: its pages are not followed" in result.stderr
    assert text_of(found["t.Open"]).endswith("{ issue { id } userErrors { field message } } }")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"operations": "query A {\n issue(id: 1) { titel } }"}, "ops.graphql:2: Cannot query field 'titel'"),
        ({"operations": "fragment A on Team { id }"}, "There is no query or mutation"),
        ({"schema": "type Query {\n a: }"}, "schema:2: Syntax Error"),
        ({"schema": "type Query { a: Missing }"}, "Missing"),
        ({"schema": OPERATIONS}, "goes after --operations"),
        ({"schema": '{"openapi": "3.0.0"}'}, "not the result of an introspection"),
    ],
)
def test_a_file_that_cannot_be_imported_says_why(run, arguments, complaint):
    result = run(**arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_an_older_endpoint_is_asked_with_a_token_in_its_own_header(reach, upstream, monkeypatch):
    def answer(request):
        if request.headers.get("x-key") != "secret-of-the-api":
            return web.Response(status=401)
        is_too_new = b"args(includeDeprecated" in upstream.seen[-1].body
        return {"errors": [{"message": "Unknown argument"}]} if is_too_new else {"data": INTROSPECTION}

    upstream.on("/graphql", answer)
    monkeypatch.setenv("KEY", "secret-of-the-api")
    command = ["import", "graphql", f"{upstream.url}/graphql", "--name=t"]
    assert "--token-env" in reach(*command).stderr
    result = reach(*command, "--token-env=KEY", "--token-header=X-Key")
    assert "t.issues" in capabilities(result)
    assert "secret-of-the-api" not in result.stdout


def test_trusted_follows_what_an_operation_selects_through_fragments_and_aliases(run):
    sdl = """type Query {a: Int} type Mutation {addNote(to: ID!, body: String): Made}
    type Made {note: Note} type Note {id: ID}"""
    operations = "mutation add($to: ID!, $body: String) {addNote(to: $to, body: $body) {made: note {...N}}}"
    added = capabilities(run(schema=sdl, operations=f"{operations} fragment N on Note {{id}}"), sdl)["t.add"]
    assert (added["guarded"], added["result"]) == (["to"], {"trusted": ["made.id"]})
