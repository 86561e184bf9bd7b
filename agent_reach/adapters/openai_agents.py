"""The OpenAI Agents SDK. It needs the `openai-agents` extra."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias, cast

from agents import FunctionTool, RunContextWrapper, ToolApprovalItem, ToolOutputImage, ToolOutputText
from agents import Tool as AgentsTool
from agents.result import RunResultBase
from agents.tool_context import ToolContext

from agent_reach.adapters.dispatcher import Caller
from agent_reach.adapters.questions import Approved, Shown, leave_open
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.user_ids import id_in
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.confirmations import Confirm
from agent_reach.sdk.outcome import Confirmation
from agent_reach.sdk.sync import Client

CallerOf: TypeAlias = Callable[[ToolContext[Any]], Caller]

# For the process, because a run often resumes with tools that were made afresh.
_unasked, _shown = Shown(), Shown()


def reach_tools(client: Client, *, caller: CallerOf | None = None, ask_user: bool = False) -> list[AgentsTool]:
    """The agent's tools. The run id defaults to the run config's `group_id`.

    With `ask_user`, a call that the user must confirm stops the run with an interruption.
    """
    toolbox = Toolbox(client)
    return [_ReachTool(tool, toolbox, caller, ask_user).wrapped for tool in toolbox.tools()]


async def areach_tools(
    client: Client | AsyncClient, *, caller: CallerOf | None = None, ask_user: bool = False
) -> list[AgentsTool]:
    toolbox = Toolbox(client)
    return [_ReachTool(tool, toolbox, caller, ask_user).wrapped for tool in await toolbox.atools()]


def confirmations_of(result: RunResultBase, interruption: ToolApprovalItem) -> list[Confirmation]:
    """What to show the user for one of a result's interruptions. Empty if it is for some other tool.

    Raises `LookupError` if the question is not known here, since an empty list could pass for nothing to object to.
    """
    for tool in interruption.agent.tools:
        asking = getattr(getattr(tool, "needs_approval", None), "__self__", None)
        if isinstance(asking, _ReachTool) and tool.name == interruption.name:
            call_id, arguments = interruption.call_id or "", interruption.arguments or ""
            if shown := _shown.get((call_id, asking.key_before(result.context_wrapper, call_id, arguments))):
                return shown
            raise LookupError(
                f"The question for this call of {tool.name} is not known. Reject the call. A question is forgotten "
                "when its run resumes or many others are asked, and is not found if `caller` gives another context."
            )
    return []


class _ReachTool:
    """The framework asks whether a call needs approval before it makes the call, and at no other time.

    A dry run tells what the catalog asks of the call itself. A question that only making the call brings up, such as a
    script's, is kept, and stops the run when the model goes on with that call.
    """

    def __init__(self, tool: Tool, toolbox: Toolbox, caller: CallerOf | None, ask_user: bool) -> None:
        self._name, self._toolbox, self._caller, self._ask_user = tool.name, toolbox, caller, ask_user
        self.wrapped = FunctionTool(
            tool.name,
            tool.description,
            tool.input_schema,
            self._invoke,
            strict_json_schema=False,
            needs_approval=self._needs_approval if ask_user else False,
        )

    def key_before(self, run: RunContextWrapper[Any], call_id: str, arguments: str) -> str:
        return self._key(self._who_before(run, call_id, arguments), self._target_of(arguments))

    async def _needs_approval(self, run: RunContextWrapper[Any], params: dict[str, Any], call_id: str) -> bool:
        arguments = json.dumps(params)
        who, target = self._who_before(run, call_id, arguments), self._target_of(arguments)
        if target is None:
            return False
        key = self._key(who, target)
        if confirmations := _unasked.take(key) or await self._toolbox.foresee(*target, who):
            _shown.put((call_id, key), confirmations)
        return bool(confirmations)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        who = self._who(context)
        if self._ask_user:
            key = self._key(who, self._target_of(arguments))
            who["confirm"] = _confirm(context, _shown.take((context.tool_call_id, key)))
        answer = await self._toolbox.acall(self._name, arguments, context.tool_call_id, who)
        if self._ask_user and answer.confirmations:
            _unasked.put(self._key(who, (WAIT, {"job": answer.job})) if answer.job else key, answer.confirmations)
        images = [ToolOutputImage(image_url=image.url) for image in answer.images]
        return [ToolOutputText(text=answer.text), *images] if images else answer.text

    def _who(self, context: ToolContext[Any]) -> Caller:
        group = context.run_config.group_id if context.run_config else None
        return self._toolbox.complete(self._caller(context) if self._caller else None, group or "")

    def _who_before(self, run: RunContextWrapper[Any], call_id: str, arguments: str) -> Caller:
        return self._who(ToolContext.from_agent_context(run, call_id, tool_name=self._name, tool_arguments=arguments))

    def _target_of(self, arguments: str) -> tuple[str, JsonObject] | None:
        """With fractions as floats, which is how `needs_approval` is given them."""
        try:
            return self._toolbox.target_of(self._name, json.dumps(json.loads(arguments)))
        except (ValueError, RecursionError):
            return None

    def _key(self, who: Caller, target: tuple[str, JsonObject] | None) -> str:
        """It has no run id, because the run's config is not known until the call is made.

        A user keeps their key when their token is renewed.
        """
        context = dict(who["context"])
        return digest([context, context.get("user") or id_in(who.get("user_token") or ""), target])


def _confirm(context: ToolContext[Any], shown: list[Confirmation]) -> Confirm:
    assert context.tool_call is not None and context.agent is not None
    item = ToolApprovalItem(cast(Any, context.agent), context.tool_call)
    if not context.get_approval_status(context.tool_name, context.tool_call_id, current_invocation=item):
        return leave_open

    async def for_this_call(confirmation: Confirmation) -> bool | None:
        """For a run that resumes in another process. Its interruption showed this call, but none that it makes."""
        return None if confirmation.nested else True

    return Approved(shown).confirm if shown else for_this_call
