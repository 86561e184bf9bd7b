import json

import pytest

from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.cli.importers.trust import fields_of_example, with_trust

TEXT = {"type": "string"}


def proposed(name, required=(), optional=(), *, kind="action", method="POST", reply=None, **schema):
    properties = dict.fromkeys([*required, *optional], TEXT) | schema.pop("properties", {})
    schema |= {"type": "object", "properties": properties, "required": list(required)}
    capability = {"kind": kind, "description": "It.", "input": schema, "request": {"method": method}}
    return with_trust(f"api.{name}", capability, reply, fields_of_example)


def test_every_parameter_of_a_write_is_guarded_but_its_prose():
    made = proposed("issueCreate", ["repo", "title"], ["body", "assignee", "content"])
    assert made["guarded"] == ["repo", "assignee", "content"]
    assert proposed("chat_postMessage", ["channel", "text"])["guarded"] == ["channel"]


@pytest.mark.parametrize("body", [{"type": "object"}, {}, {"type": "string", "enum": ["yes"]}])
def test_a_parameter_that_is_only_named_like_prose_is_guarded(body):
    assert proposed("update", ["id"], properties={"body": body})["guarded"] == ["id", "body"]


@pytest.mark.parametrize(
    "action",
    [
        proposed("deleteComment", ["id"]),
        proposed("editLabels", ["id"], method="DELETE"),
        proposed("create-refund", ["id", "reason"]),
        proposed("addCollaborator", ["repo", "user"]),
        proposed("finalize", ["id"], ["reason"]),
        proposed("createPost", ["text"], ["reply_to"]),
        proposed("update", ["id"], additionalProperties=True),
    ],
)
def test_an_action_that_is_grave_or_unknown_or_has_no_certain_destination_is_always_held(action):
    assert "guarded" not in action


def test_a_query_is_guarded_only_where_it_is_told_where_to_go():
    link = {"target": {"type": "string", "format": "uri"}}
    assert proposed("get", ["pageUrl", "id"], properties=link, kind="query")["guarded"] == ["pageUrl", "target"]
    assert "guarded" not in proposed("get", ["id"], kind="query")


@pytest.mark.parametrize(
    ("reply", "trusted"),
    [
        ([{"id": 1, "number": 1, "title": "", "user": {"id": 1}, "name": ""}], ["id", "number"]),
        ({"total": 1, "edges": [{"node": {"id": 1, "repo": {"id": 1}}}]}, ["edges.node.id"]),
        ({"id": 1, "number": "+15550100"}, ["id"]),
        ({"text": "", "author": {"id": 1, "login": ""}}, None),
        ({"id": {"email": ""}}, None),
        ("text", None),
    ],
)
def test_only_the_ids_of_the_outermost_records_are_trusted_and_not_those_of_people(reply, trusted):
    assert proposed("get", kind="query", reply=reply).get("result") == (trusted and {"trusted": trusted})


def test_an_openapi_operation_is_labelled_by_its_legal_names_and_its_reply(tmp_path):
    def content(**properties):
        return {"content": {"application/json": {"schema": {"type": "object", "properties": properties}}}}

    operation = {
        "operationId": "createNote",
        "parameters": [{"name": "book-id", "in": "path", "required": True, "schema": TEXT}],
        "requestBody": content(text=TEXT),
        "responses": {"201": content(id=TEXT, text=TEXT)},
    }
    (path := tmp_path / "api.json").write_text(
        json.dumps({"openapi": "3.1.0", "paths": {"/{book-id}": {"post": operation}}})
    )
    made = import_openapi(str(path), "api", base_url="http://127.0.0.1:1").capabilities["api.createNote"]
    assert (made["guarded"], made["result"]) == (["book_id"], {"trusted": ["id"]})
