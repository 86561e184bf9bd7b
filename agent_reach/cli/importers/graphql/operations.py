"""An operation to import, and those that someone has written in files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any

import graphql
from graphql import DocumentNode, FieldNode, GraphQLArgument, GraphQLField, GraphQLSchema, OperationDefinitionNode

from agent_reach.cli.importers.graphql.selections import (
    Selector,
    fields_of,
    named,
    printed,
)
from agent_reach.cli.importers.graphql.source import located, parsed, read_text
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.http.graphql import names_error_type, names_errors, names_success


@dataclass
class Operation:
    name: str
    kind: str  # query, mutation or subscription
    text: str  # with its fragments
    description: str = ""
    is_deprecated: bool = False
    variables: dict[str, GraphQLArgument] = field(default_factory=dict)
    defaults: JsonObject = field(default_factory=dict)
    path: tuple[str, ...] = ()  # of the result within `data`
    comment: str = ""
    remarks: list[str] = field(default_factory=list)


def result_outline(operation: Operation) -> JsonObject:
    """The fields that the operation selects of its result, each with those that it selects of that field."""
    definitions: Any = graphql.parse(operation.text, no_location=True).definitions
    fragments = {each.name.value: each for each in definitions[1:]}

    def selected(node: Any, into: JsonObject) -> JsonObject:
        for each in node.selection_set.selections if node.selection_set else ():
            if isinstance(each, FieldNode):
                selected(each, into.setdefault((each.alias or each.name).value, {}))
            else:
                selected(fragments[each.name.value] if isinstance(each, graphql.FragmentSpreadNode) else each, into)
        return into

    return reduce(getitem, operation.path, selected(definitions[0], {}))


def read_operations(schema: GraphQLSchema, paths: Sequence[str]) -> list[Operation]:
    """The files share their fragments. Raises `ValueError`, with each place that the schema does not allow."""
    definitions = [each for path in paths for each in parsed(path, read_text(path)).definitions]
    document = DocumentNode(definitions=tuple(definitions))
    rules = [rule for rule in graphql.specified_rules if rule is not graphql.NoUnusedFragmentsRule]
    if errors := graphql.validate(schema, document, rules):
        raise ValueError("\n".join(map(located, errors)))
    return [_written(schema, each) for each in graphql.separate_operations(document).values()]


def _written(schema: GraphQLSchema, document: DocumentNode) -> Operation:
    node: Any = graphql.get_operation_ast(document)
    kind = node.operation.value
    roots = fields_of(getattr(schema, f"{kind}_type"))
    if not roots:
        raise ValueError(f"{node.loc.source.name} has a {kind}, and the schema has none.")
    fields = [each for each in node.selection_set.selections if isinstance(each, FieldNode)]
    only = fields[0] if len(fields) == len(node.selection_set.selections) == 1 else None
    name = node.name.value if node.name else only.name.value if only else kind
    operation = Operation(name, kind, "", _comment_above(node))
    if only and only.name.value in roots:
        operation.description = operation.description or roots[only.name.value].description or ""
        operation.path = ((only.alias or only.name).value,)
    operation.variables = {
        each.variable.name.value: _variable(schema, document, each) for each in node.variable_definitions or ()
    }
    text = _source_of(node)
    for each in reversed(fields if kind == "mutation" else []):
        if each.selection_set and each.loc and (verdict := _unasked_verdict(schema, roots[each.name.value], each)):
            end = each.loc.end - node.loc.start - 1
            text = f"{text[:end].rstrip(' ')} {verdict} {text[end:]}"
            operation.remarks.append("its payload's errors are selected too, so that a refusal is seen")
    fragments = [_source_of(each) for each in document.definitions if each is not node]
    operation.text = re.sub(r"[ \t]*(\r\n?|\n)", "\n", "\n".join([text, *fragments])) + "\n"
    return operation


def _source_of(node: Any) -> str:
    return str(node.loc.source.body[node.loc.start : node.loc.end])


def _comment_above(node: OperationDefinitionNode) -> str:
    if described := getattr(node, "description", None):
        return str(described.value)
    lines: list[str] = []
    token: Any = node.loc and node.loc.start_token
    while token.prev.kind is graphql.TokenKind.COMMENT and token.prev.line == token.line - 1:
        token = token.prev
        lines.insert(0, token.value)
    return " ".join(line for line in lines if not line.startswith("import "))


def _variable(schema: GraphQLSchema, document: DocumentNode, definition: Any) -> GraphQLArgument:
    """A variable, described as the argument that it fills is."""
    name, info, descriptions = definition.variable.name.value, graphql.TypeInfo(schema), []

    class Uses(graphql.Visitor):
        def enter_variable(self, node: Any, key: Any, parent: Any, *_: Any) -> None:
            if node.name.value == name and isinstance(parent, graphql.ArgumentNode) and (filled := info.get_argument()):
                descriptions.append(filled.description)

    graphql.visit(document, graphql.TypeInfoVisitor(info, Uses()))
    kind: Any = graphql.type_from_ast(schema, definition.type)
    default = (
        graphql.value_from_ast_untyped(definition.default_value) if definition.default_value else graphql.Undefined
    )
    return GraphQLArgument(kind, default, next(filter(None, descriptions), None))


def _unasked_verdict(schema: GraphQLSchema, root: GraphQLField, node: FieldNode) -> str:
    """The fields by which a mutation's payload says no. Without them, a refusal would pass for a success."""
    kind, written = named(root), node.selection_set.selections if node.selection_set else ()
    asked = {each.name.value for each in written if isinstance(each, FieldNode) and not each.alias}
    if graphql.is_abstract_type(kind):
        may_be_error = any(names_error_type(each.name) for each in schema.get_possible_types(kind))
        return "__typename" if may_be_error and "__typename" not in asked else ""
    is_record = "id" in fields_of(kind) and graphql.is_non_null_type(kind.fields["id"].type)
    if is_record or any(map(names_errors, asked)):
        return ""
    usual = Selector(schema, node.name.value, True).select(kind)
    verdict = {name: each for name, each in usual.items() if (names_errors(name) or names_success(name))}
    return printed({name: each for name, each in verdict.items() if name not in asked})[1:-1].strip()
