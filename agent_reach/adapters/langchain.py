"""LangChain and LangGraph. It needs the `langchain` extra."""

import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException

from agent_reach.adapters.dispatcher import Answer, Caller
from agent_reach.adapters.questions import MAX_OPEN_QUESTIONS, leave_open
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.common.exact_json import Json
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.outcome import Confirmation
from agent_reach.sdk.sync import Client

CallerOf: TypeAlias = Callable[[RunnableConfig], Caller]

_WORDS = ("confirm", "decline")
_answers: dict[tuple[str, str], bool] = {}  # by the graph's thread and the question's id
_reading = threading.Lock()  # a node's tools run side by side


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
            asked = answer.confirmations[0]
            self.toolbox.decide(asked.id, _is_confirmed(asked, who[1]), *who)
        return _content(answer)

    async def _arun(self, arguments: Json, call_id: str, config: RunnableConfig) -> Json:
        who = self._who(config)
        while (answer := await self.toolbox.acall(self.name, arguments, call_id, *who)).confirmations and self.ask_user:
            asked = answer.confirmations[0]
            await self.toolbox.adecide(asked.id, _is_confirmed(asked, who[1]), *who)
        return _content(answer)

    def _who(self, config: RunnableConfig | None) -> tuple[Caller | None, str]:
        config = config or {}
        thread = config.get("configurable", {}).get("thread_id")
        caller: Caller = self.caller(config) if self.caller else {}
        return caller | {"confirm": leave_open} if self.ask_user else caller, "" if thread is None else str(thread)


def _is_confirmed(confirmation: Confirmation, thread: str) -> bool:
    """The user's answer. It interrupts the graph unless that was resumed with one.

    A node that resumes is handed all of its earlier answers again, each to whichever of its tools asks first. So an
    answer names its question and is kept for that question's tool, and a bare True is not taken.
    """
    from langgraph.types import interrupt

    question = asdict(confirmation) | {word: f"{word}:{confirmation.id}" for word in _WORDS}
    with _reading:
        while (thread, confirmation.id) not in _answers:
            word, _, answered = str(interrupt(question)).partition(":")
            if word in _WORDS:
                _answers.setdefault((thread, answered), word == "confirm")
            else:
                question = question | {"hint": 'Resume with the value of "confirm" or of "decline".'}
            if len(_answers) > MAX_OPEN_QUESTIONS:
                del _answers[next(iter(_answers))]
        return _answers.pop((thread, confirmation.id))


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
