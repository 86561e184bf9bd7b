"""Pydantic AI. It needs the `pydantic-ai` extra."""

import json
from collections.abc import Callable
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolReturnPart
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from agent_reach.adapters.dispatcher import Caller
from agent_reach.adapters.questions import Approved, Shown
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.outcome import Confirmation
from agent_reach.sdk.sync import Client

# The sidecar validates, and says what to correct.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())
_shown = Shown()  # for the process, because a run often resumes with tools that were made afresh


class ReachToolset(AbstractToolset[Any]):
    """The agent's tools, listed afresh at each step. The run id defaults to the `conversation_id`.

    With `ask_user`, a call that the user must confirm is deferred, so `DeferredToolRequests` must be an output type.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        caller: Callable[[RunContext[Any]], Caller] | None = None,
        ask_user: bool = False,
    ):
        self._toolbox, self._caller, self._ask_user = Toolbox(client), caller, ask_user

    @property
    def id(self) -> str:
        return "agent-reach"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self._ask_user:
            await self._pass_on_denials(ctx)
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
        caller: Caller = self._caller(ctx) if self._caller else {}
        call_id, conversation = ctx.tool_call_id or "", ctx.conversation_id or ""
        if self._ask_user:
            caller = caller | {"confirm": _approved(ctx, _shown.take((conversation, call_id))).confirm}
        answer = await self._toolbox.acall(name, tool_args, call_id, caller, conversation)
        if self._ask_user and (confirmations := answer.confirmations):
            _shown.put((conversation, call_id), confirmations)
            raise ApprovalRequired({"confirmations": [asdict(each) for each in confirmations]})
        if answer.failed:
            raise ToolFailed(answer.text)  # not ModelRetry, which tells the model to try again
        media = answer.outcome.media if answer.outcome else ()
        files = [BinaryContent(each.data, media_type=each.content_type) for each in media]
        return [answer.text, *files] if files else answer.text

    async def _pass_on_denials(self, ctx: RunContext[Any]) -> None:
        """A tool is not told that its call was denied. Listing is the first thing that happens afterwards."""
        conversation = ctx.conversation_id or ""
        for part in ctx.messages[-1].parts if ctx.messages else ():
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                for confirmation in _shown.take((conversation, part.tool_call_id)):
                    caller = self._caller(ctx) if self._caller else None
                    await self._toolbox.adecide(confirmation.id, False, caller, conversation)


def _approved(ctx: RunContext[Any], shown: list[Confirmation]) -> Approved:
    """The call may have been approved for another reason, such as a wrapper's rule, with none of this shown."""
    if not ctx.tool_call_approved:
        return Approved()
    handed_back = ctx.tool_call_metadata.get("confirmations", ()) if isinstance(ctx.tool_call_metadata, dict) else ()
    return Approved([Confirmation(**each) for each in handed_back] or shown)


class _ExactArguments:
    """Pydantic reads every fraction as a float."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        _ANY_OBJECT.validate_json(input)  # for the error that the framework expects
        return json.loads(input, parse_float=Decimal, parse_constant=str)

    def validate_python(self, input: Any, **options: Any) -> Any:
        return _ANY_OBJECT.validate_python(input, **options)
