"""An operator's order to stop calls, which outranks every grant."""

from collections.abc import Collection
from typing import Literal

import msgspec

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.failure import Code, Failure


class Pause(msgspec.Struct, frozen=True):
    scope: Literal["agent", "connector", "capability", "actions"]
    name: str = ""
    reason: str = ""
    author: str = ""

    def __str__(self) -> str:
        return "all actions" if self.scope == "actions" else f"the {self.scope} {self.name}"

    def stops(self, agent: str, name: str, capability: Capability) -> bool:
        if self.scope == "actions":
            return capability.is_action
        return self.name == {"agent": agent, "connector": capability.connector, "capability": name}[self.scope]

    def described(self) -> str:
        """For operators."""
        return f"{self.author} paused {self}{f': {self.reason}' if self.reason else '.'}"

    def refusal(self) -> Failure:
        message = f"An operator has paused {self}{f': {self.reason}' if self.reason else ''}."
        return Failure(Code.NOT_ALLOWED, message, "Nothing was sent. Wait until it is resumed, or tell a person.")


def pause_stopping(pauses: Collection[Pause], catalog: Catalog, agent: str, *names: str) -> Pause | None:
    """A pause that stops the agent's call to any of these capabilities, or to a step of one."""
    for name in names if pauses else ():
        if capability := catalog.capabilities.get(name):
            own = next((pause for pause in pauses if pause.stops(agent, name, capability)), None)
            if pause := own or pause_stopping(pauses, catalog, agent, *(step.capability for step in capability.steps)):
                return pause
    return None


def refused_until_resumed(described: str) -> str:
    """For an operator who has let a call go ahead that a pause stops."""
    return f"It will be refused until this is resumed: {described}"
