"""Gets a GraphQL schema from an endpoint, or from a file of SDL or of an introspection's result."""

import asyncio
import json
from typing import Any

import graphql
from graphql import DocumentNode, GraphQLError, GraphQLSchema

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import ResponseSpec
from agent_reach.cli.importers.server import IMPORT_TIMEOUT, WANTS_TOKEN, Access, read_file
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Attempt
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.validation.entries import parse_connector

MAX_INTROSPECTION_BYTES = 64 * 2**20


def read_text(path: str) -> str:
    data = read_file(path)
    try:
        return data.decode(json.detect_encoding(data))  # PowerShell saves a command's output as UTF-16
    except UnicodeError:
        raise ValueError(f"{path} is not text in UTF-8.") from None


def parsed(path: str, text: str) -> DocumentNode:
    try:
        return graphql.parse(graphql.Source(text, path))
    except GraphQLError as error:
        raise ValueError(located(error)) from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deep.") from None


def located(error: GraphQLError) -> str:
    place = f"{error.source.name}:{error.locations[0].line}: " if error.source and error.locations else ""
    return place + error.message


def read_schema(path: str) -> GraphQLSchema:
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        return _from_sdl(path, parsed(path, text))
    try:
        value = exact_json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is neither SDL nor JSON: {error}.") from None
    return _from_introspection(path, value)


def _from_sdl(path: str, document: DocumentNode) -> GraphQLSchema:
    """Real files use directives that only their server defines, so the SDL is not validated."""
    defined = {each.name.value for each in document.definitions if isinstance(each, graphql.TypeDefinitionNode)}
    extended = {each.name.value for each in document.definitions if isinstance(each, graphql.ObjectTypeExtensionNode)}
    # A subgraph writes `extend type Query` with no Query to extend, and the library would drop its fields.
    bases = [base for name in sorted(extended - defined) for base in graphql.parse(f"type {name}").definitions]
    try:
        schema = graphql.build_ast_schema(DocumentNode(definitions=(*document.definitions, *bases)), assume_valid=True)
    except (TypeError, GraphQLError) as error:
        raise ValueError(f"{path} is not a whole schema: {error} Declare a custom scalar as `scalar Name`.") from None
    if not (schema.query_type or schema.mutation_type):
        raise ValueError(f"{path} has no Query or Mutation type. A file of operations goes after --operations.")
    return schema


def _from_introspection(source: str, value: Json) -> GraphQLSchema:
    match value:
        case {"data": {"__schema": dict(found)}} | {"__schema": dict(found)}:
            introspection: Any = {"__schema": found}
            try:
                return graphql.build_client_schema(introspection, assume_valid=True)
            except (TypeError, KeyError, AttributeError, GraphQLError) as error:
                raise ValueError(f"{source} does not describe a whole schema: {error}") from None
    raise ValueError(f"{source} is not the result of an introspection: it has no '__schema'.")


def introspect(url: str, access: Access) -> GraphQLSchema:
    try:
        return _from_introspection("The server's answer", asyncio.run(_ask(url, access)))
    except Failure as failure:
        if failure.reply is None:
            raise ValueError(failure.message) from None
        advice = "If it allows no introspection, import its schema from a file, with --base-url."
        raise ValueError(f"{failure.message} {advice if access.token_env else f'{WANTS_TOKEN} {advice}'}") from None


async def _ask(url: str, access: Access) -> Json:
    settings = {"base_url": url, "max_reply_bytes": MAX_INTROSPECTION_BYTES, **access.settings()}
    connector = create_connector("The server", parse_connector({"http": settings}))
    attempt = Attempt({}, IMPORT_TIMEOUT, access.credential())

    async def answer_to(query: str) -> Json:
        send = prepare_request(connector, Capability("query", "Introspection", request={"graphql": query}))
        return ResponseClassifier(connector.name, ResponseSpec()).result_of(await send(attempt))

    try:
        return await answer_to(graphql.get_introspection_query(input_value_deprecation=True))
    except Failure as failure:
        if failure.reply is None:
            raise
        return await answer_to(graphql.get_introspection_query())  # older servers know no deprecated arguments
    finally:
        await connector.close()
