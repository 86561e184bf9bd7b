import pytest

from agent_reach.cli.importers import mcp
from agent_reach.common.params.validation import Parameters
from agent_reach.templates import compile_value


@pytest.fixture
def capability_of(monkeypatch):
    def run(schema, **tool):
        async def tools_of(*server):
            return [{"name": "find", "inputSchema": {"type": "object", **schema}, **tool}]

        monkeypatch.setattr(mcp, "_tools_of", tools_of)
        draft = mcp.import_mcp("api", {"url": "http://127.0.0.1/mcp"}, token_env=None, trust_hints=False)
        return draft.capabilities["api.find"]

    return run


def test_arguments_get_legal_names_and_are_sent_under_their_own(capability_of):
    properties = {"Sent<": {"type": "string"}, "Sent>": {"$ref": "#/properties/Sent%3C"}, "$top": {}, "q": {}}
    capability = capability_of({"properties": properties, "required": ["Sent>"]})
    params = Parameters(capability["input"]).checked({"Sent_gt": "2024", "top": 3, "q": "x"})
    assert compile_value(capability["request"]["arguments"])(params) == {"Sent>": "2024", "$top": 3, "q": "x"}


def test_arguments_that_only_an_alternative_declares_are_parameters(capability_of):
    ways = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "email")]
    assert Parameters(capability_of({"oneOf": ways})["input"]).checked({"email": "a"}) == {"email": "a"}


def test_guarded_comes_from_a_tools_input_and_trusted_from_its_output(capability_of):
    schema = {"properties": {"to": {"type": "string"}, "text": {"type": "string"}}, "required": ["to"]}
    sent = {"type": "array", "items": {"$ref": "#/$defs/Sent"}}
    output = {"properties": {"sent": sent}, "$defs": {"Sent": {"properties": {"id": {}, "text": {}}}}}
    capability = capability_of(schema, outputSchema=output)
    assert (capability["guarded"], capability["result"]) == (["to"], {"trusted": ["sent.id"]})
    assert "result" not in capability_of(schema, outputSchema={"properties": ["id"]})
