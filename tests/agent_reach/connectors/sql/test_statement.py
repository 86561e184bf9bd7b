import pytest

from agent_reach.common.failure import Failure
from agent_reach.connectors.sql.statement import MAX_VALUES, Statement
from agent_reach.templates import scope_of
from agent_reach.validation.entries import parse_connector


def bind(text, dialect, **params):
    return Statement(text, dialect, params).bind(scope_of(params, {"user": "ann"}))


@pytest.mark.parametrize(
    ("dialect", "inert"),
    [
        ("sqlite", "'it''s :x;' , \"a:x\", [b :x] -- :x ? ;\n /* :x\n */"),
        ("postgresql", r"E'\' :x', '\', $$ :x; $$, $q$ $$ :x $q$, b::text, c[1:x], d ? 'k'"),
        ("mysql", "'\\' :x', `:x` # :x\n, @v := 1"),
    ],
)
def test_quotes_comments_and_casts_hold_no_parameter(dialect, inert):
    marker = "$1" if dialect == "postgresql" else "?"
    assert bind(f"select {inert}, :a; -- done", dialect, a=1) == (f"select {inert}, {marker}", [1])


def test_context_and_parts_of_a_parameter_can_be_bound():
    assert bind("select :context.user, :f.name", "sqlite", f={"name": "x"}) == ("select ?, ?", ["ann", "x"])


def test_a_list_past_the_limit_is_refused():
    with pytest.raises(Failure, match="at most 30000"):
        bind("select 1 where 1 in (:ids)", "sqlite", ids=[1] * (MAX_VALUES + 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select 1; delete from t", "exactly one statement"),
        ("-- nothing", "exactly one statement"),
        ("select :nmae", "Did you mean 'name'"),
        ("select * from {name}", "Write a parameter as :name"),
        ("select ?", "Write a parameter as :name"),
        ("select 1 where a like '%:name%'", "inside quotes"),
        ("select 1 where a = '{name}'", "inside quotes"),
        ("/* x */ PRAGMA query_only = 0", "later calls"),
    ],
)
def test_a_mistaken_statement_is_refused_with_the_fix(text, message):
    with pytest.raises(ValueError, match=message):
        Statement(text, "sqlite", ["name"])


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://ann:hunter2@db/shop", "Declare a `credential`"),
        ("postgresql://db/shop?password=hunter2", "Declare a `credential`"),
        ("postgresql://ann:hunter2/x@db/shop", "needs a host"),
        ("oracle://db/shop", "must start with one of"),
        ("sqlite://shop.db", "Name a file"),
        ("sqlite:///:memory:", "Name a file"),
    ],
)
def test_a_mistaken_url_is_refused_without_being_quoted(url, message):
    with pytest.raises(ValueError, match=message) as raised:
        parse_connector({"sql": {"url": url}})
    assert "hunter2" not in str(raised.value)
