"""LangChain and LangGraph. It needs the `langchain` extra."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException

from agent_reach.adapters.dispatcher import Answer, Caller
from agent_reach.adapters.questions import leave_open
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.common.exact_json import Json
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.outcome import Confirmation
from agent_reach.sdk.sync import Client

CallerOf: TypeAlias = Callable[[RunnableConfig], Caller]

_WORDS = ("confirm", "decline")


def reach_tools(client: Client, *, caller: CallerOf | None = None, ask_user: bool = False) -> list[BaseTool]:
    """The agent's tools. The run id defaults to the config's `thread_id`.

    With `ask_user`, a call that the user must confirm interrupts the graph, which needs a checkpointer.
    """
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller, ask_user) for tool in toolbox.tools()]


async def areach_tools(
    client: Client | AsyncClient, *, caller: CallerOf | None = None, ask_user: bool = False
) -> list[BaseTool]:
    toolbox = Toolbox(client)
    return [_wrapped(tool, toolbox, caller, ask_user) for tool in await toolbox.atools()]


class _ReachTool(BaseTool):
    toolbox: Toolbox
    caller: CallerOf | None
    ask_user: bool

    def _to_args_and_kwargs(self, tool_input: Json, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, a parameter named `config` or `run_manager` would meet LangChain's own.
        return (tool_input, tool_call_id or ""), {}

    def _run(self, arguments: Json, call_id: str, config: RunnableConfig) -> Json:
        who = self._who(config)
        while (answer := self.toolbox.call(self.name, arguments, call_id, *who)).confirmations and self.ask_user:
            for confirmation_id, approve in _replies(answer.confirmations[0]):
                self.toolbox.decide(confirmation_id, approve, *who)
        return _content(answer)

    async def _arun(self, arguments: Json, call_id: str, config: RunnableConfig) -> Json:
        who = self._who(config)
        while (answer := await self.toolbox.acall(self.name, arguments, call_id, *who)).confirmations and self.ask_user:
            for confirmation_id, approve in _replies(answer.confirmations[0]):
                await self.toolbox.adecide(confirmation_id, approve, *who)
        return _content(answer)

    def _who(self, config: RunnableConfig | None) -> tuple[Caller | None, str]:
        config = config or {}
        thread = config.get("configurable", {}).get("thread_id")
        caller: Caller = self.caller(config) if self.caller else {}
        return caller | {"confirm": leave_open} if self.ask_user else caller, "" if thread is None else str(thread)


def _replies(confirmation: Confirmation) -> Iterator[tuple[str, bool]]:
    """The answers with which the graph was resumed, up to this question's.

    A node that resumes is handed all of its earlier answers again, and its tools share them. So each answer names its
    question, and a bare True, which could be meant for another, is not taken.
    """
    from langgraph.types import interrupt

    question = asdict(confirmation) | {word: f"{word}:{confirmation.id}" for word in _WORDS}
    answered = ""
    while answered != confirmation.id:
        word, _, answered = str(interrupt(question)).partition(":")
        if word in _WORDS:
            yield answered, word == "confirm"
        else:
            answered, question = "", question | {"hint": 'Resume with the value of "confirm" or of "decline".'}


def _wrapped(tool: Tool, toolbox: Toolbox, caller: CallerOf | None, ask_user: bool) -> BaseTool:
    return _ReachTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.input_schema,
        handle_tool_error=True,
        toolbox=toolbox,
        caller=caller,
        ask_user=ask_user,
    )


def _content(answer: Answer) -> Json:
    if answer.failed:
        raise ToolException(answer.text)
    images = [{"type": "image", "base64": image.base64, "mime_type": image.content_type} for image in answer.images]
    return [{"type": "text", "text": answer.text}, *images] if images else answer.text
