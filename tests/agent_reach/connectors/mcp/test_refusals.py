import pytest

from agent_reach.connectors.mcp.connector import never_ran

SCHEMA = {"type": "object", "required": ["id"]}


@pytest.mark.parametrize("error", ["Input validation error: 'id' is a required property", "Invalid arguments: id"])
def test_words_that_name_no_tool_count_only_if_the_arguments_break_the_schema(error):
    assert never_ran("close", error, {}, SCHEMA)
    assert not never_ran("close", error, {"id": 1}, SCHEMA)
    assert not never_ran("close", error, {}, None)
    assert not never_ran("close", error, {}, {"type": "no such type"})


@pytest.mark.parametrize(
    "error",
    [
        "The mail server timed out",
        "Closed, but then: Invalid arguments for tool close: id",
        "MCP error -32602: Output validation error: Invalid structured content for tool close",
        "Error executing tool close: 1 validation error for closeOutput\nresult",
        "Unknown tool: notify",
    ],
)
def test_any_other_error_may_come_from_a_tool_that_ran(error):
    assert not never_ran("close", error, {}, SCHEMA)
