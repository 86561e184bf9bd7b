"""Finds the list in an operation whose pages its variables can turn."""

from collections.abc import Iterator
from typing import Any

import graphql

from agent_reach.cli.importers.graphql.operations import Operation
from agent_reach.common.exact_json import JsonObject


def paging_of(operation: Operation) -> JsonObject | None:
    """A Relay connection, or a root list with an offset as Hasura has. Remarks on what cannot be paged."""
    document = graphql.parse(operation.text, no_location=True)
    fragments = {
        each.name.value: each for each in document.definitions if isinstance(each, graphql.FragmentDefinitionNode)
    }
    found = list(_turned(graphql.get_operation_ast(document), (), fragments))
    if not found:
        return None
    path, node, cursor = found[0]
    if cursor is None:
        has_default_size = "limit" in operation.defaults
        return {"by": "offset", "param": "offset", "follow": False} if has_default_size else None
    members = _members(node, fragments)
    info_key, info = members.get("pageInfo", ("", None))
    asked = _members(info, fragments)
    lists = [members[name][0] for name in ("nodes", "edges", "items") if name in members]
    if len(found) > 1 or not lists or not {"hasNextPage", "endCursor"} <= asked.keys():
        needs = "one connection, with `pageInfo { hasNextPage endCursor }` beside its `nodes` or `edges`"
        operation.remarks.append(f"its pages are not followed, because that needs {needs}")
        return None
    at = ".".join(("body.data", *path, info_key))
    return {
        "by": "cursor",
        "param": cursor,
        "next": f"{at}.{asked['endCursor'][0]}",
        "more_when": {f"{at}.{asked['hasNextPage'][0]}": True},
        "items": ".".join((*path[len(operation.path) :], lists[0])),
        "follow": False,
    }


def _turned(
    owner: Any, path: tuple[str, ...], fragments: JsonObject
) -> Iterator[tuple[tuple[str, ...], Any, str | None]]:
    for node in _fields(owner, fragments):
        here = (*path, (node.alias or node.name).value)
        given = {each.name.value: each.value for each in node.arguments or ()}
        if isinstance(after := given.get("after"), graphql.VariableNode):
            yield here, node, after.name.value
        elif "offset" in given:
            yield here, node, None
        elif node.name.value not in ("nodes", "edges"):  # below these, each item would have a cursor of its own
            yield from _turned(node, here, fragments)


def _members(owner: Any, fragments: JsonObject) -> dict[str, tuple[str, Any]]:
    """By each field's name: the key under which it answers, and the field."""
    return {each.name.value: ((each.alias or each.name).value, each) for each in _fields(owner, fragments)}


def _fields(owner: Any, fragments: JsonObject) -> Iterator[Any]:
    for each in owner.selection_set.selections if owner and owner.selection_set else ():
        if isinstance(each, graphql.FieldNode):
            yield each
        else:
            is_spread = isinstance(each, graphql.FragmentSpreadNode)
            yield from _fields(fragments[each.name.value] if is_spread else each, fragments)
