"""Tells a call that a server turned away from one whose tool ran and failed.

Since the protocol's revision of 2025-11-25 both come as a result with `isError`, and only the text differs. A tool can
pass on the same words from a service that it calls after it has written, so the words alone are believed only if they
open the text and name this tool. Other wording counts if the arguments also break the server's own schema.
"""

import re

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.schemas import Schema

# As the official SDKs for TypeScript and Python, and FastMCP, put it before they call the tool.
_NAMING_TOOL = (
    r"(MCP error -32602: )?(Input validation error: )?Invalid arguments for tool {tool}:"
    r"|(MCP error -32602: )?Tool {tool} (not found|disabled)$"
    r"|Unknown tool: '?{tool}'?$"
    r"|(Error executing tool {tool}: )?\d+ validation errors? for ({tool}Arguments|call\[{tool}\])\s"
)
_blames_arguments = re.compile(
    r"(MCP error -32602: |Error executing tool \S+: |Error: )?"
    r"((input )?validation (error|failed)|\d+ validation errors? for \w+Arguments|validating \"arguments\""
    r"|(invalid|missing|missing required) (argument|param|input))",
    re.IGNORECASE,
).match


def never_ran(tool: str, error: str, arguments: JsonObject, schema: JsonObject | None) -> bool:
    if re.match(_NAMING_TOOL.format(tool=re.escape(tool)), error):
        return True
    try:
        return schema is not None and bool(_blames_arguments(error)) and not Schema(schema).accepts(arguments)
    except ValueError:  # the server's schema is not valid
        return False
