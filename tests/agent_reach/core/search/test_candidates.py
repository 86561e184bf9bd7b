import pytest

from agent_reach.catalog.model import Capability
from agent_reach.core.policy.values import ValuePolicy
from agent_reach.core.search.candidates import candidate

ROW = {"type": "object", "properties": {"id": {"type": "integer"}, "state": {"enum": ["open", "closed"]}}}


@pytest.mark.parametrize(
    ("output", "description"),
    [
        (None, "List them."),
        ({"type": "array", "items": ROW}, 'List them.\nSample result: [{"id":0,"state":"open"}]'),
        (ROW | {"examples": [{"id": 7, "undeclared": 1}]}, 'List them.\nSample result: {"id":7}'),
    ],
)
def test_a_sample_result_is_made_from_the_output_schema(output, description):
    capability = Capability(kind="query", description="List them.", output=output)
    assert candidate("list", capability, ValuePolicy(capability, ())).description == description
