"""Options for pages, batches and jobs that cannot work."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paging": {"by": "offset", "param": "skip"}}, "'skip' is not a parameter"),
        ({"paging": {"by": "cursor", "param": "id"}}, "next cursor"),
        ({"kind": "action", "paging": {"by": "link"}}, "Only a query"),
        ({"batch": {"param": "id", "size": 2}}, "cannot be split"),
        ({"job": {"poll": {"capability": "c"}, "done_when": {"result": 1}}}, "submits a job itself"),
        ({"job": {"poll": {"capability": "x"}, "done_when": {"result": 1}}}, "No capability is named 'x'"),
    ],
)
def test_a_paging_batch_or_job_that_cannot_work_is_refused(options, message):
    capability = {
        "kind": "query",
        "description": "d",
        "connector": "a",
        "input": {"properties": {"id": {"type": "string"}}},
    }
    connectors = {"a": {"http": {"base_url": "http://127.0.0.1"}}}
    with pytest.raises(CatalogError, match=message):
        validate({"connectors": connectors, "capabilities": {"c": capability | options}})
