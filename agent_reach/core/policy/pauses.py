"""An operator's order to stop calls, which outranks every grant."""

from typing import Literal

import msgspec

from agent_reach.catalog.model import Capability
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

    def refusal(self) -> Failure:
        message = f"An operator has paused {self}{f': {self.reason}' if self.reason else ''}."
        return Failure(Code.NOT_ALLOWED, message, "Nothing was sent. Wait until it is resumed, or tell a person.")
