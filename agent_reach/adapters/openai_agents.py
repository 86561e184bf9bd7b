"""The OpenAI Agents SDK. It needs the `openai-agents` extra."""

from collections.abc import Callable
from typing import Any, TypeAlias

from agents import FunctionTool, ToolOutputImage, ToolOutputText
from agents import Tool as AgentsTool
from agents.tool_context import ToolContext

from agent_reach.adapters.dispatcher import Caller
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.sync import Client

CallerOf: TypeAlias = Callable[[ToolContext[Any]], Caller]


def reach_tools(client: Client, *, caller: CallerOf | None = None) -> list[AgentsTool]:
    """The agent's tools. The run id defaults to the run config's `group_id`."""
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller) for tool in toolbox.tools()]


async def areach_tools(client: Client | AsyncClient, *, caller: CallerOf | None = None) -> list[AgentsTool]:
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller) for tool in await toolbox.atools()]


def _wrapped(tool: Tool, toolbox: Toolbox, caller: CallerOf | None) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        group = context.run_config.group_id if context.run_config else None
        who = caller(context) if caller else None
        answer = await toolbox.acall(tool.name, arguments, context.tool_call_id, who, group or "")
        images = [ToolOutputImage(image_url=image.url) for image in answer.images]
        return [ToolOutputText(text=answer.text), *images] if images else answer.text

    return FunctionTool(tool.name, tool.description, tool.input_schema, invoke, strict_json_schema=False)
