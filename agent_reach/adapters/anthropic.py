"""Anthropic's Messages API."""

from collections.abc import Iterator

from agent_reach.adapters.dispatcher import Answer
from agent_reach.adapters.tools import Tool
from agent_reach.adapters.turns import ApiTools, ToolCall
from agent_reach.common.exact_json import Json


class MessagesTools(ApiTools):
    """A turn is the assistant's message. Its results go back together, in one user message."""

    def _definition(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}

    def _calls(self, turn: Json) -> Iterator[ToolCall]:
        blocks = [] if isinstance(turn["content"], str) else turn["content"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        if calls and turn.get("stop_reason") == "max_tokens" and calls[-1] is blocks[-1]:
            raise ValueError("The model ran out of tokens inside a tool call, so nothing was run. Raise max_tokens.")
        return (ToolCall(call["name"], call["input"], call["id"]) for call in calls)

    def _replies(self, answers: list[tuple[str, Answer]]) -> list[Json]:
        results = [
            {"type": "tool_result", "tool_use_id": call_id, "content": _content(answer), "is_error": answer.failed}
            for call_id, answer in answers
        ]
        return [{"role": "user", "content": results}] if results else []


def _content(answer: Answer) -> Json:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.content_type, "data": image.base64}}
        for image in answer.images
    ]
    return [{"type": "text", "text": answer.text}, *images] if images else answer.text
