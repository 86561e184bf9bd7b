"""LangChain and LangGraph. It needs the `langchain` extra."""

from collections.abc import Callable
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException

from agent_reach.adapters.dispatcher import Answer, Caller
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.common.exact_json import Json
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.sync import Client

CallerOf: TypeAlias = Callable[[RunnableConfig], Caller]


def reach_tools(client: Client, *, caller: CallerOf | None = None) -> list[BaseTool]:
    """The agent's tools. The run id defaults to the config's `thread_id`."""
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller) for tool in toolbox.tools()]


async def areach_tools(client: Client | AsyncClient, *, caller: CallerOf | None = None) -> list[BaseTool]:
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller) for tool in await toolbox.atools()]


class _ReachTool(BaseTool):
    toolbox: Toolbox
    caller: CallerOf | None

    def _to_args_and_kwargs(self, tool_input: Json, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, a parameter named `config` or `run_manager` would meet LangChain's own.
        return (tool_input, tool_call_id or ""), {}

    def _run(self, arguments: Json, call_id: str, config: RunnableConfig) -> Json:
        return _content(self.toolbox.call(self.name, arguments, call_id, *self._who(config)))

    async def _arun(self, arguments: Json, call_id: str, config: RunnableConfig) -> Json:
        return _content(await self.toolbox.acall(self.name, arguments, call_id, *self._who(config)))

    def _who(self, config: RunnableConfig | None) -> tuple[Caller | None, str]:
        config = config or {}
        thread = config.get("configurable", {}).get("thread_id")
        return self.caller(config) if self.caller else None, "" if thread is None else str(thread)


def _wrapped(tool: Tool, toolbox: Toolbox, caller: CallerOf | None) -> BaseTool:
    return _ReachTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.input_schema,
        handle_tool_error=True,
        toolbox=toolbox,
        caller=caller,
    )


def _content(answer: Answer) -> Json:
    if answer.failed:
        raise ToolException(answer.text)
    images = [{"type": "image", "base64": image.base64, "mime_type": image.content_type} for image in answer.images]
    return [{"type": "text", "text": answer.text}, *images] if images else answer.text
