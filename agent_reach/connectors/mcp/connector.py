"""The MCP connector. Agents see only the catalog's text, never the server's."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Effect, Failure
from agent_reach.common.params.schemas import Schema
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange, reported
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.masking import masked
from agent_reach.connectors.mcp.pins import Pins
from agent_reach.connectors.mcp.sessions import SessionEndedError, Sessions
from agent_reach.connectors.mcp.spec import McpRequest, McpSettings
from agent_reach.replies.reply import Reply
from agent_reach.replies.values import unlabelled_value
from agent_reach.runtime.memory import decoded
from agent_reach.templates import Scope, compile_value, params_in

if TYPE_CHECKING:
    from agent_reach.connectors.mcp.server import Server

_RESTARTED = "The server began a new session for this call, and may have forgotten what earlier calls did."

# As the official SDKs for TypeScript and Python, and FastMCP, put it before they call the tool.
_NAMING_TOOL = (
    r"(MCP error -32602: )?(Input validation error: )?Invalid arguments for tool {tool}:"
    r"|(MCP error -32602: )?Tool {tool} (not found|disabled)$"
    r"|Unknown tool: '?{tool}'?$"
    r"|(Error executing tool {tool}: )?\d+ validation errors? for ({tool}Arguments|call\[{tool}\])\s"
)
_blames_arguments = re.compile(
    r"(MCP error -32602: |Error executing tool \S+: |Error: )?"
    r"((input )?validation (error|failed)|\d+ validation errors? for \w+Arguments|validating \"arguments\""
    r"|(invalid|missing|missing required) (argument|param|input))",
    re.IGNORECASE,
).match


async def open_server(
    name: str, settings: McpSettings, credential: Credential | None, on_tools: Callable[[list[JsonObject]], None]
) -> "Server":
    module = await import_extra("agent_reach.connectors.mcp.server", extra="mcp")
    server: Server = module.Server(name, settings, on_tools)
    await server.open(credential)
    return server


class McpConnector(Connector[McpSettings, McpRequest]):
    Settings = McpSettings
    Request = McpRequest
    verbatim = frozenset({"tool"})

    def __init__(self, name: str, settings: McpSettings) -> None:
        super().__init__(name, settings)
        self._pins = Pins(name, lambda subject, message: self.notify(subject, message))
        self._sessions = Sessions(
            settings, lambda for_session, credential: open_server(name, for_session, credential, self._pins.compare)
        )

    def prepare(self, capability: Capability, request: McpRequest) -> Send:
        if request.pin:
            self._pins.expect(request.tool, request.pin)
        declared = capability.parameters
        is_open, is_action = capability.takes_any_name, capability.is_action

        def every_parameter(scope: Scope) -> JsonObject:
            return params_in(scope, declared) if is_open else {name: scope[name] for name in scope if name in declared}

        render = every_parameter if request.arguments is None else compile_value(request.arguments)

        async def send(attempt: Attempt) -> Reply:
            arguments = render(attempt.scope)

            async def call(exchange: Exchange) -> tuple["Server", Reply]:
                async with self._sessions.use(attempt) as server:
                    exchange.may_have_effect = True
                    try:
                        return server, await server.call(request.tool, arguments, attempt.credential, is_action)
                    except SessionEndedError:
                        exchange.may_have_effect = False
                        raise

            async with Exchange(self, attempt) as exchange:
                try:
                    server, reply = await call(exchange)
                except SessionEndedError:
                    server, reply = await call(exchange)  # the protocol asks for this, and the tool has not run
            if reply.status != 200:
                return reply
            if reply.body.get("isError"):
                raise await self._tool_error(reply.body, request, arguments, server.input_schemas.get(request.tool))
            note = _RESTARTED if self._sessions.has_restarted(attempt, server) else ""
            return Reply(await _value_of(reply.body), note=note)

        return masked(send)

    async def _tool_error(
        self, result: JsonObject, request: McpRequest, arguments: JsonObject, schema: JsonObject | None
    ) -> Failure:
        text = " ".join(block["text"] for block in result["content"] if block["type"] == "text")
        # Servers report any exception this way, even their own time-outs, so alone it proves nothing.
        effect = Effect.NONE if request.atomic or never_ran(request.tool, text, arguments, schema) else Effect.UNKNOWN
        failure = reported(self.name, text, effect, result.get("structuredContent"))
        failure.reply = Reply(await _value_of(result), 400)
        return failure

    async def close(self) -> None:
        await self._sessions.close()


async def _value_of(result: JsonObject) -> Json:
    """A result without the protocol's wrapping, where that loses nothing."""
    blocks, structured = result["content"], result.get("structuredContent")
    media = [block for block in blocks if block["type"] != "text"]
    if structured is not None:
        is_whole = not media or (isinstance(structured, dict) and structured.get("content") == blocks)
        return structured if is_whole else {"structured": structured, "content": media}
    if media or len(blocks) > 1:
        return blocks
    if not blocks:
        return None
    text = blocks[0]["text"]
    is_json = text.lstrip().startswith(("{", "["))
    return await decoded(text.encode(), unlabelled_value, unsolicited=True) if is_json else text


def never_ran(tool: str, error: str, arguments: JsonObject, schema: JsonObject | None) -> bool:
    """Whether the server turned a call away, as opposed to running a tool that failed.

    Since the protocol's revision of 2025-11-25 both come as a result with `isError`, and only the text differs. A tool
    can pass on the same words from a service that it calls after it has written. So the words alone are believed only
    if they open the text and name this tool. Other wording counts if the arguments also break the server's own schema.
    """
    if re.match(_NAMING_TOOL.format(tool=re.escape(tool)), error):
        return True
    try:
        return schema is not None and bool(_blames_arguments(error)) and not Schema(schema).accepts(arguments)
    except ValueError:  # the server's schema is not valid
        return False
