"""OpenAI's two APIs. Tools are not strict, because strict mode takes only schemas that require every parameter."""

from collections.abc import Iterator

from agent_reach.adapters.dispatcher import Answer
from agent_reach.adapters.tools import Tool
from agent_reach.adapters.turns import ApiTools, ToolCall
from agent_reach.common.exact_json import Json


class ChatTools(ApiTools):
    """For Chat Completions. A turn is a choice's `message`."""

    def _definition(self, tool: Tool) -> Json:
        return {"type": "function", "function": _function(tool)}

    def _calls(self, turn: Json) -> Iterator[ToolCall]:
        if "choices" in turn:
            raise TypeError("Give the message, not the whole completion: completion.choices[0].message.")
        for call in turn.get("tool_calls") or ():
            if function := call.get("function"):
                yield ToolCall(function["name"], function["arguments"], call["id"])

    def _replies(self, answers: list[tuple[str, Answer]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call_id, "content": answer.text} for call_id, answer in answers]


class ResponsesTools(ApiTools):
    """For the Responses API. A turn is a response."""

    def _definition(self, tool: Tool) -> Json:
        return {"type": "function", **_function(tool), "strict": False}

    def _calls(self, turn: Json) -> Iterator[ToolCall]:
        for item in turn["output"]:
            if item["type"] == "function_call":
                yield ToolCall(item["name"], item["arguments"], item["call_id"])

    def _replies(self, answers: list[tuple[str, Answer]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": id_, "output": _output(answer)} for id_, answer in answers]


def _output(answer: Answer) -> Json:
    images = [{"type": "input_image", "image_url": image.url} for image in answer.images]
    return [{"type": "input_text", "text": answer.text}, *images] if images else answer.text


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
