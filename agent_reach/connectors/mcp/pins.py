"""Pins: a catalog holds the digest of each definition that was reviewed, and the operator hears of any other."""

from collections.abc import Callable

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject

_REVIEWED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


def pin_of(definition: JsonObject) -> str:
    return exact_json.digest({key: definition[key] for key in _REVIEWED if key in definition})


class Pins:
    def __init__(self, connector: str, notify: Callable[[str, str], None]) -> None:
        self._connector = connector
        self._notify = notify
        self._reviewed: dict[str, str] = {}
        self._reported: dict[str, tuple[str, str | None]] = {}

    def expect(self, tool: str, pin: str) -> None:
        self._reviewed[tool] = pin

    def compare(self, definitions: list[JsonObject]) -> None:
        """Reports each change once. The notice quotes nothing from the server, whose new text is unreviewed."""
        offered = {definition["name"]: pin_of(definition) for definition in definitions}
        for tool, reviewed in self._reviewed.items():
            found = offered.get(tool)
            if found == reviewed:
                self._reported.pop(tool, None)
            elif self._reported.get(tool) != (reviewed, found):
                self._reported[tool] = reviewed, found
                change = f"has changed its definition of {tool} (now {found})" if found else f"no longer offers {tool}"
                self._notify(
                    f"{self._connector}: the MCP tool {tool} has changed",
                    f"The server {change}. Agents still see the reviewed text. "
                    "Run `reach import mcp` again, review the difference and apply it.",
                )
