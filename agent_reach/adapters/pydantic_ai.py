"""Pydantic AI. It needs the `pydantic-ai` extra."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic_ai import BinaryContent, RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from agent_reach.adapters.dispatcher import Caller
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.sync import Client

# The sidecar validates, and says what to correct.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class ReachToolset(AbstractToolset[Any]):
    """The agent's tools, listed afresh at each step. The run id defaults to the `conversation_id`."""

    def __init__(self, client: Client | AsyncClient, *, caller: Callable[[RunContext[Any]], Caller] | None = None):
        self._toolbox, self._caller = Toolbox(client), caller

    @property
    def id(self) -> str:
        return "agent-reach"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=tool.input_schema, strict=False
                ),
                max_retries=ctx.max_retries,
                args_validator=_ExactArguments(),
            )
            for tool in await self._toolbox.atools()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str | list[str | BinaryContent]:
        caller = self._caller(ctx) if self._caller else None
        answer = await self._toolbox.acall(name, tool_args, ctx.tool_call_id or "", caller, ctx.conversation_id or "")
        if answer.failed:
            raise ToolFailed(answer.text)  # not ModelRetry, which tells the model to try again
        media = answer.outcome.media if answer.outcome else ()
        files = [BinaryContent(each.data, media_type=each.content_type) for each in media]
        return [answer.text, *files] if files else answer.text


class _ExactArguments:
    """Pydantic reads every fraction as a float."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        _ANY_OBJECT.validate_json(input)  # for the error that the framework expects
        return json.loads(input, parse_float=Decimal, parse_constant=str)

    def validate_python(self, input: Any, **options: Any) -> Any:
        return _ANY_OBJECT.validate_python(input, **options)
