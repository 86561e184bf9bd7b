"""For a model API whose tool loop the agent writes itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

from agent_reach.adapters.dispatcher import Answer, Caller
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.adapters.tools import Tool
from agent_reach.common.exact_json import Json
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.sync import Client


class ToolCall(NamedTuple):
    name: str
    arguments: Json
    id: str


class ApiTools(ABC):
    """A turn's calls run one after another, in the model's order, because an action may depend on the one before."""

    def __init__(self, client: Client | AsyncClient) -> None:
        self._toolbox = Toolbox(client)

    def definitions(self) -> list[Any]:
        """The request's `tools`, as they are now."""
        return [self._definition(tool) for tool in self._toolbox.tools()]

    async def adefinitions(self) -> list[Any]:
        return [self._definition(tool) for tool in await self._toolbox.atools()]

    def dispatch(self, turn: Any, **caller: Unpack[Caller]) -> list[Any]:
        """Makes the calls in a model's turn, and returns what to add to the conversation. Empty if it made none."""
        return self._replies([(call.id, self._toolbox.call(*call, caller)) for call in self._calls(_plain(turn))])

    async def adispatch(self, turn: Any, **caller: Unpack[Caller]) -> list[Any]:
        calls = self._calls(_plain(turn))
        return self._replies([(call.id, await self._toolbox.acall(*call, caller)) for call in calls])

    @abstractmethod
    def _definition(self, tool: Tool) -> Json: ...

    @abstractmethod
    def _calls(self, turn: Json) -> Iterator[ToolCall]: ...

    @abstractmethod
    def _replies(self, answers: list[tuple[str, Answer]]) -> list[Json]: ...


def _plain(turn: Any) -> Json:
    return turn if isinstance(turn, dict) else turn.model_dump()
