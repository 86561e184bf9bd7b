"""Writes an operation for each root field of a schema."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import graphql
from graphql import GraphQLArgument, GraphQLField, GraphQLSchema

from agent_reach.cli.importers.graphql.inputs import is_required, takes_upload
from agent_reach.cli.importers.graphql.operations import Operation
from agent_reach.cli.importers.graphql.selections import (
    Selected,
    Selector,
    fields_of,
    is_connection,
    is_list,
    named,
    needs_arguments,
    printed,
)

PAGE_SIZE = 25

_names_namespace = re.compile(r"\w*(Quer(y|ies)|Mutations?|Namespace|Operations|Ops)").fullmatch
_WIDTH = 104


class Route(NamedTuple):
    """The fields that lead from a root type to the one that an operation is about."""

    kind: str
    fields: tuple[tuple[str, GraphQLField], ...] = ()

    @property
    def name(self) -> str:
        return ".".join(name for name, _ in self.fields)

    def on_to(self, name: str, member: GraphQLField) -> "Route":
        return Route(self.kind, (*self.fields, (name, member)))


def root_routes(schema: GraphQLSchema) -> Iterator[Route]:
    """A field that only groups others stands for them."""
    roots = {"query": schema.query_type, "mutation": schema.mutation_type, "subscription": schema.subscription_type}
    for kind, root in roots.items():
        yield from _grouped(root, Route(kind), (root,))


def _grouped(owner: Any, route: Route, within: tuple[Any, ...]) -> Iterator[Route]:
    for name, member in fields_of(owner).items():
        if named(member) in within and not member.args:
            continue  # Relay's way back to the root, whose fields are all imported
        if _is_namespace(member, route.kind):
            yield from _grouped(named(member), route.on_to(name, member), (*within, named(member)))
        else:
            yield route.on_to(name, member)


def routes_beyond(route: Route) -> Iterator[Route]:
    """The fields of a query's one record, such as a repository's issues."""
    _, last = route.fields[-1]
    if route.kind == "query" and not (is_list(last) or is_connection(named(last))):
        yield from (route.on_to(name, member) for name, member in fields_of(named(last)).items())


def _is_namespace(member: GraphQLField, kind: str) -> bool:
    """To select a field of a group of mutations is to run it, so there any doubt makes a group."""
    inner = fields_of(group := named(member))
    if member.args or is_list(member) or not graphql.is_object_type(group) or "id" in inner:
        return False
    by_arguments = any if kind == "mutation" else all
    return bool(_names_namespace(group.name)) or by_arguments(map(needs_arguments, inner.values()))


def for_route(schema: GraphQLSchema, route: Route) -> Operation:
    name, last = route.fields[-1]
    operation = Operation(route.name, route.kind, "", last.description or "", last.deprecation_reason is not None)
    operation.path, operation.variables = tuple(name for name, _ in route.fields), dict(last.args)
    _choose_arguments(operation, last)
    selector = Selector(schema, name, route.kind == "mutation", is_list(last))
    passed = {each: each for each in operation.variables}
    selection = {_with_arguments(name, passed): Selected("", selector.select(named(last)))}
    for name, outer in reversed(route.fields[:-1]):
        passed = {each: f"{name}_{each}" if each in operation.variables else each for each in outer.args}
        operation.variables = {passed[each]: outer.args[each] for each in passed} | operation.variables
        selection = {_with_arguments(name, passed): Selected("", selection)}
    declared = ", ".join(f"${name}: {_variable_type(each)}" for name, each in operation.variables.items())
    text = f"{route.kind} {'_'.join(operation.path)}{declared and f'({declared})'} {printed(selection)}"
    operation.text = "\n".join(textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)) + "\n"
    if selector.passed_over:
        operation.comment = f"Not selected: {_by_type(list(selector.passed_over))}."
    return operation


def _with_arguments(name: str, variables: dict[str, str]) -> str:
    passed = ", ".join(f"{argument}: ${variable}" for argument, variable in variables.items())
    return f"{name}({passed})" if passed else name


def _choose_arguments(operation: Operation, root: GraphQLField) -> None:
    arguments = operation.variables
    if is_connection(named(root)) and {"first", "after"} <= arguments.keys():
        operation.defaults["first"] = PAGE_SIZE  # GitHub and Shopify refuse a page with no size
        for name in ("last", "before"):
            if name in arguments and not is_required(arguments[name]):
                del arguments[name]
                operation.remarks.append("its pages run forward, so `last` and `before` are left out")
    elif is_list(root) and {"limit", "offset"} <= arguments.keys() and operation.kind == "query":
        operation.defaults["limit"] = PAGE_SIZE  # Hasura would send the whole table
    for name, argument in list(arguments.items()):
        if takes_upload(argument.type) and not is_required(argument):
            del arguments[name]
            operation.remarks.append(f"its input {name} is left out, because an Upload cannot be sent")


def _variable_type(argument: GraphQLArgument) -> str:
    """An argument with a default takes an optional variable, even if it cannot be null."""
    return str(argument.type) if is_required(argument) else str(argument.type).removesuffix("!")


def _by_type(fields: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for each in fields:
        owner, _, name = each.partition(".")
        groups.setdefault(owner, []).append(name)
    return "; ".join(f"{owner}'s {', '.join(names)}" if names[0] else owner for owner, names in groups.items())
