import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate


def catalog(request, kind="query"):
    schema = {"type": "object", "properties": {"sql": {"type": "string"}}}
    capability = {"kind": kind, "connector": "db", "description": "Ask.", "input": schema, "request": request}
    return {"connectors": {"db": {"sql": {"url": "sqlite:///a.db"}}}, "capabilities": {"ask": capability}}


@pytest.mark.parametrize("kind", ["query", "action"])
@pytest.mark.parametrize("statement", [":sql", "{sql}", "(:sql)", "/* any */ :sql limit 5;", "explain :sql"])
def test_a_parameter_cannot_be_the_statement(statement, kind):
    with pytest.raises(CatalogError, match="use read_only_sql"):
        validate(catalog({"statement": statement}, kind))


@pytest.mark.parametrize(
    ("request_", "kind", "message"),
    [
        ({"read_only_sql": "{sql}"}, "action", "kind: query"),
        ({"read_only_sql": "select * from t where {sql}"}, "query", "one parameter"),
        ({"read_only_sql": "{slq}"}, "query", "slq"),
    ],
)
def test_a_models_sql_is_one_parameter_of_a_query(request_, kind, message):
    validate(catalog({"read_only_sql": "{sql}"}))
    with pytest.raises(CatalogError, match=message):
        validate(catalog(request_, kind))
