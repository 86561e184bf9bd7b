"""Placeholders that would stay text, and expressions that could never work."""

import pytest

from agent_reach.catalog.documents import Document
from agent_reach.validation.catalog import all_problems
from agent_reach.validation.entries import parse_entries
from agent_reach.validation.overrides import Overrides

CATALOG = b"""
credentials:
  key: {header: {name: X-Key, value: {env: KEY}}}
connectors:
  api: {http: {base_url: "http://127.0.0.1:1"}}
  ws: {websocket: {url: "ws://127.0.0.1:1"}}
  db: {sql: {url: "sqlite:///a.db"}}
  mcp: {mcp: {url: "http://127.0.0.1:1"}}
capabilities:
  get: &query
    kind: query
    connector: api
    description: Read.
    input:
      properties: {id: {type: string}, to: {properties: {city: {}}, additionalProperties: false}}
  put: {<<: *query, kind: action}
  ask: {<<: *query, connector: ws, request: {text: hi}}
  row: {<<: *query, connector: db, request: {statement: select 1}}
  tool: {<<: *query, connector: mcp, request: {tool: t}}
  news: {kind: subscription, connector: api, description: News., request: {path: /, headers: {A: b}}}
"""


def problems_with(change):
    """`change` is an override, or the options of a grant."""
    document, value = Document("a.yaml", CATALOG).value, Document("a.yaml", f"{{{change}}}".encode()).value
    document["agents"] = {"a": {"allow": [{"capability": "put", **value.pop("grant", {})}]}}
    assert not value or Overrides(document).apply(None, 0, value) == []
    assert parse_entries(document)[1] == []  # or a catalog that was stored with it would lose the entry
    return [str(problem) for problem in all_problems(document)]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("capability: get, response: {extract: lenght(body)}", "no function lenght(). Did you mean length()?"),
        ("capability: get, response: {success_when: {'body[?len(a)]': 1}}", "Did you mean length()?"),
        ("capability: get, response: {extract: lower(body)}", "It has: abs, avg"),
        ("capability: get, response: {extract: 'length(body, status)'}", "takes 1 argument, and is given 2"),
        ("capability: get, response: {extract: 'sort_by(body, id)'}", "Argument 2 of sort_by() needs &"),
        ("capability: ask, request: {reply_when: {'typ(body)': a}}", "Did you mean type()?"),
        ("capability: ask, request: {reply_when: {id: 1}}", "'id' is not known here"),
        ("connector: ws, websocket: {id_field: id, reply_id: id}", "'id' is not known here"),
        ("capability: news, events: {extract: issue}", "'issue' is not known here"),
        ("capability: news, events: {when: {'headers.\"X-Event\"': a}}", "Write 'x-event'"),
        ("capability: put, verify: {capability: put, applied_when: {result: 1}, extract: id}", "'id' is not known"),
        ("capability: get, response: {success_when: {status: '200'}}", "A status is a number"),
        ("capability: put, approval: {when: {params.id: context.user}}", '"params.id == context.user": true'),
        ("grant: {approval: {when: {params.idd: 1}}}", "no parameter 'idd'. Did you mean 'id'?"),
        ("grant: {approval: {when: {id: 1}}}", "'id' is not known here"),
        ("grant: {approval: {when: {'lenght(params.id)': 1}}}", "Did you mean length()?"),
        ("grant: {params: {id: {const: '{context.user}'}}}", "give the grant `bind"),
        ("grant: {require_context: [context.user]}", "Write user."),
        ("capability: get, input: {properties: {id: {default: '{context.user}'}}}", "give the grant `bind"),
        ("capability: put, approval: {reason: 'Change {id}'}", "{id} is not filled in here"),
        ("credential: key, header: {prefix: '{context.user}:'}", "is not filled in here"),
        ("connector: api, http: {base_url: 'http://127.0.0.1:1/{context.org}'}", "is not filled in here"),
        ("connector: api, http: {headers: {X-Id: '{id}'}}", "reads only the context"),
        ("connector: ws, websocket: {headers: {X-User: '{context.user}'}}", "is not filled in here"),
        ("connector: api, http: {headers: {B: '{context.user}'}}", "news.connector: One source serves all"),
        ("connector: api, http: {headers: {A: '{context.user}'}}, health: {capability: get}", "A probe has no context"),
        ("""capability: get, request: {graphql: '{ a(id: "{id}") {id} }'}""", "Declare a $variable"),
        ("""capability: row, request: {statement: "select '{context.user}'"}""", "Write :context.KEY"),
        ("capability: tool, request: {tool: '{id}'}", "{id} is not filled in here"),
        ("capability: put, request: {text: a, content_type: 'text/{id}'}", "{id} is not filled in here"),
        ("capability: put, request: {json: {'{id}': 1}}", "For keys that vary"),
        ("capability: put, request: {json: {id: {id}}}", 'Write "{id}"'),
        ("capability: get, request: {path: '/a/:id'}", "Write {id}."),
        ("capability: get, request: {query: {q: '{{ id }}'}}", "{{ id }} is not a placeholder"),
        ("capability: get, request: {query: {q: '{id[0]}'}}", "{id[0]} is not a placeholder"),
        ("capability: get, request: {query: {q: '{id.value}'}}", "a string has no fields"),
        ("capability: get, request: {query: {q: '{to.cty}'}}", "Did you mean 'city'?"),
        ("capability: get, request: {query: {q: '{context.user.name}'}}", "a context's values are text"),
    ],
)
def test_what_cannot_work_is_refused_with_its_fix(change, said):
    assert any(said in problem for problem in problems_with(change)), problems_with(change)


@pytest.mark.parametrize(
    "change",
    [
        "capability: get, response: {extract: 'sort_by(body, &not_null(a, b, c))[:2]'}",
        "connector: api, http: {headers: {A: '{context.user}', B: '{{id}}'}}",
        "connector: mcp, mcp: {headers: {A: 'user={context.user}'}}",
        "capability: put, request: {json: {query: 'query { id }', id: '{id}', clear: {id: null}}}",
        "capability: put, request: {json: {to: null}}",
        """capability: get, request: {graphql: '{ a(is: "b") {id} }'}""",
        "capability: get, request: {path: '/a/{id}:cancel', query: {q: '{to.city}'}}",
        "grant: {approval: {when: {params.to.city: Rome, context.user: ann}}}",
    ],
)
def test_braces_and_functions_that_work_are_accepted(change):
    assert problems_with(change) == []
