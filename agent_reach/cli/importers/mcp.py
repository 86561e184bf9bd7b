"""From an MCP server's tools to a draft catalog, with one pinned capability for each."""

import asyncio
import os
import shutil
from functools import partial

from agent_reach.cli.importers.draft import Draft, entry_name
from agent_reach.cli.importers.trust import with_trust
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.params.names import is_legal
from agent_reach.common.params.schemas import Schema
from agent_reach.common.params.shapes import Shape, all_properties
from agent_reach.common.params.validation import Parameters
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import CredentialRefusedError, reason_of
from agent_reach.connectors.keeping import OPEN_TIMEOUT
from agent_reach.connectors.mcp.connector import open_server
from agent_reach.connectors.mcp.pins import pin_of
from agent_reach.connectors.mcp.spec import McpSettings
from agent_reach.core.params.offered import is_plain, offered_schema
from agent_reach.validation.entries import parse_connector

_HEADING = (
    "Imported from an MCP server. Read each description, since agents will act on it. "
    "Change `kind` to query for each tool that only reads, and grant what each agent needs."
)


def server_settings(server: list[str], **others: Json) -> JsonObject:
    """The connector's settings, for a server given as its URL or as its command's words."""
    is_url = len(server) == 1 and "://" in server[0]
    if len(server) == 1 and " " in server[0] and not shutil.which(server[0]):
        raise ValueError("Give the command's words after --, with no quotes around the whole: -- npx -y some-server")
    settings: JsonObject = {"url": server[0]} if is_url else {"command": server}
    return settings | {key: value for key, value in others.items() if value}


def import_mcp(
    name: str,
    settings: JsonObject,
    *,
    token_env: str | None,
    trust_hints: bool,
    account: str = "shared",
    scope: str = "",
) -> Draft:
    """`settings` are the connector's, as a catalog spells them. Raises `ValueError`, with the fix.

    `account` and `scope` are for a server that turns out to need OAuth.
    """
    draft = Draft(_HEADING)
    connector: JsonObject = {"mcp": settings}
    draft.connectors[name] = connector
    credential = None
    if token_env:
        if not os.environ.get(token_env):
            raise ValueError(f"The variable {token_env} is not set. Set it to the server's token.")
        credential = Credential("bearer", os.environ[token_env])
        draft.credentials[name] = {"bearer": {"env": token_env}}
        connector["credential"] = name
        if "command" in settings:
            connector["mcp"] = settings | {"credential_env": token_env}

    parsed: McpSettings = parse_connector(connector).settings
    tools = asyncio.run(_tools_of(name, parsed, credential))
    if tools is None and parsed.url and not credential:
        tools = asyncio.run(_tools_after_signing_in(name, parsed, scope))
        oauth2 = {"grant": "authorization_code", "mcp_url": parsed.url, "account": account}
        draft.credentials[name] = {"oauth2": oauth2 | ({"scope": scope} if scope else {})}
        connector["credential"] = name
        if account == "shared":
            draft.notes.append(f"Once the catalog is applied, connect its account with: reach accounts connect {name}")
    if tools is None:
        raise ValueError("The server wants a valid token. Name a variable that holds one with --token-env.")

    for tool in tools:
        try:
            schema, arguments = _input_of(tool["inputSchema"])
        except ValueError as error:
            draft.notes.append(f"{tool['name']}: left out, for its input schema: {error}")
            continue
        capability = entry_name(name, tool["name"], {name, *draft.capabilities})
        says_read_only = tool.get("annotations", {}).get("readOnlyHint") is True
        entry = {
            "kind": "query" if says_read_only and trust_hints else "action",
            "connector": name,
            "description": tool.get("description") or tool.get("title") or tool["name"],
            "input": schema,
            "request": {"tool": tool["name"], "pin": pin_of(tool)} | ({"arguments": arguments} if arguments else {}),
        }
        output = _output_of(tool)
        draft.capabilities[capability] = with_trust(capability, entry, [output], partial(_fields_of, output))
        if says_read_only and not trust_hints:
            draft.comments["capabilities", capability] = "The server says that this only reads."
    if not draft.capabilities:
        raise ValueError("\n".join(["The server offers no tool that can be imported.", *draft.notes]))
    return draft


def _input_of(schema: JsonObject) -> tuple[JsonObject, JsonObject]:
    """A tool's `input`, and the template of its arguments if any is renamed. Raises `ValueError`."""
    Schema(schema)
    is_open = schema.get("additionalProperties", False) is not False
    if not is_plain(schema):
        schema = schema | {"properties": all_properties(schema)}
    Parameters(schema)
    # A template would drop the names that an open schema does not declare. Models get legal names for it all the same.
    if is_open or all(map(is_legal, schema.get("properties", ()))):
        return schema, {}
    schema, names = offered_schema(schema)
    return schema, {sent: f"{{{name}}}" for sent, name in names.items()}


def _output_of(tool: JsonObject) -> JsonObject:
    """A tool is usable without its output schema, so a faulty one only leaves its result untrusted."""
    try:
        Schema(schema := tool.get("outputSchema") or {})
    except ValueError:
        return {}
    return schema


def _fields_of(root: JsonObject, schemas: list[Json]) -> dict[str, list[Json]]:
    shape = Shape(root, schemas)
    return (Shape(root, shape.items) if shape.items else shape).members


async def _tools_after_signing_in(name: str, settings: McpSettings, scope: str) -> list[JsonObject] | None:
    from agent_reach.cli.importers.mcp_sign_in import signed_in  # the server has answered, so the extra is installed

    async with signed_in(settings, scope) as credential:
        return await _tools_of(name, settings, credential)


async def _tools_of(name: str, settings: McpSettings, credential: Credential | None) -> list[JsonObject] | None:
    """None if the server refuses the credential."""
    listings: list[list[JsonObject]] = []
    try:
        async with asyncio.timeout(OPEN_TIMEOUT):
            server = await open_server(name, settings, credential, listings.append)
    except CredentialRefusedError:
        return None
    except OSError as error:
        raise ValueError(f"The server could not be reached: {reason_of(error)}.") from None
    except Failure as failure:
        raise ValueError(f"{failure.message} {failure.suggestion}") from None
    await server.close()
    return listings[-1]
