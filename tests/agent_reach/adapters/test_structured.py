"""The output schema that an MCP client is told, and the results that it checks against it."""

import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.core.results.allowlist import result_shape
from agent_reach.mcp.server import structured_content
from agent_reach.sdk.outcome import Outcome
from agent_reach.v1 import sidecar_pb2 as pb

PERSON = {"properties": {"age": {"type": "integer", "minimum": 0}, "pay": {}, "boss": {"$ref": "#/$defs/person"}}}
PEOPLE = {"type": "array", "items": {"$ref": "#/$defs/person"}, "$defs": {"person": PERSON}}


def shape_with(**result):
    return result_shape(
        parse(Capability, {"kind": "query", "description": "List.", "output": PEOPLE, "result": result})
    )


def test_a_shape_names_only_allowed_fields_and_no_type_that_redaction_could_change():
    assert shape_with(fields=["age", "boss.age"]) == {
        "type": "array",
        "items": {"properties": {"age": {"type": "integer"}, "boss": {}}},
    }
    assert shape_with(fields=["age"], redact={"fields": ["age"]}) == {"items": {"properties": {"age": {}}}}


@pytest.mark.parametrize("data", ['{"handle":"j1"}', '[{"pay":0.12345678901234567891}]', '[{"pay":1e400}]'])
def test_data_of_another_shape_or_that_a_float_would_change_stays_text(data):
    outcome = Outcome(pb.Outcome(status=pb.STATUS_OK, data_json=data))
    assert structured_content(shape_with(), outcome, outcome.text) == {"note": data}
