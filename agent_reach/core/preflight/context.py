"""The context that a request reads. A connector refuses a call that lacks it, and a preflight must say so too."""

import re
from collections.abc import Iterator

from agent_reach.catalog.model import ConnectorSpec
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.templates import ABSENT, Placeholder, Scope, Text, is_fixed

_WITH_CONTEXT_HEADERS = ("http", "grpc", "mcp")
_NOT_TEMPLATES = ("statement", "graphql", "task")
_IN_SQL = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?<![:\w]):(context\.\w+)""", re.DOTALL)


def inherited_headers(connector: ConnectorSpec | None, request: JsonObject) -> list[Json]:
    """The values of the connector's headers that the request does not set itself."""
    own = request.get("headers")
    replaced = {name.lower() for name, value in own.items() if is_fixed(value)} if isinstance(own, dict) else set()
    shared = getattr(connector and connector.settings, "headers", None)
    return [shared[name] for name in shared if name.lower() not in replaced] if isinstance(shared, dict) else []


def check_context(connector: ConnectorSpec | None, request: JsonObject, scope: Scope) -> None:
    """Raises the `Failure` that making the request would."""
    templates = [template for key, template in request.items() if key not in _NOT_TEMPLATES]
    if connector and connector.kind in _WITH_CONTEXT_HEADERS:
        templates += filter(is_fixed, inherited_headers(connector, request))
    for text in _texts_with_context(templates):
        for placeholder in Text(text).placeholders:
            if placeholder.look_up(scope) is ABSENT:  # the whole text is then left out
                break
    if isinstance(statement := request.get("statement"), str):
        for name in filter(None, _IN_SQL.findall(statement)):
            Placeholder(name).look_up(scope)


def _texts_with_context(template: Json) -> Iterator[str]:
    if isinstance(template, dict | list):
        for member in template.values() if isinstance(template, dict) else template:
            yield from _texts_with_context(member)
    elif isinstance(template, str) and "{context." in template:
        yield template
