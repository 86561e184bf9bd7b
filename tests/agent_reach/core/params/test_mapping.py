import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import dumps, loads
from agent_reach.common.failure import Failure
from agent_reach.core.params.mapping import Inbound, Outbound
from agent_reach.core.results.output_filter import OutputFilter

TYPES = {bool: "boolean", int: "integer", str: "string"}
SHANGHAI = {"date": "%Y-%m-%d %H:%M:%S", "timezone": "Asia/Shanghai"}


def capability(mapping, schema=None, **more):
    entry = {"kind": "query", "description": "A.", "input": {"properties": {"x": schema or {}}}, "mapping": mapping}
    return parse(Capability, entry | more)


@pytest.mark.parametrize(
    ("spec", "ours", "theirs"),
    [
        ({"values": {"paid": 1, "open": 0}}, "paid", 1),
        ({"values": {"paid": 1, "open": 0}}, ["open", None], [0, None]),
        ({"values": {"true": "Y", "false": "N"}}, False, "N"),
        ({"values": {"small": {"min": 0, "max": 9}}}, "small", {"max": 9, "min": 0}),
        ({"date": "%d.%m.%Y"}, "2024-07-01", "01.07.2024"),
        (SHANGHAI, "2024-07-01T08:00:00+08:00", "2024-07-01 08:00:00"),
        ({"date": "unix_ms"}, "2024-07-01T00:00:00.001000+00:00", 1719792000001),
        ({"scale": 100}, loads("123456789012345678901234567890.50"), 12345678901234567890123456789050),
        ({"prefix": "ORD-"}, "ORD-7", "ORD-ORD-7"),
        ({"prefix": "Order:", "base64": True}, 7, "T3JkZXI6Nw=="),
        ({"base64": True}, "你好", "5L2g5aW9"),
        ({"split": "{owner}/{path}"}, "ann/a/b", {"owner": "ann", "path": "a/b"}),
        ({"period": "inclusive"}, "2024Q3", {"start": "2024-07-01", "end": "2024-09-30"}),
        ({"period": "inclusive"}, "2024-02", {"start": "2024-02-01", "end": "2024-02-29"}),
        ({"period": "inclusive"}, "2025-W01", {"start": "2024-12-30", "end": "2025-01-05"}),
        ({"period": "exclusive", "date": "%Y%m%d"}, "2024H2", {"start": "20240701", "end": "20250101"}),
        ({"period": "inclusive", **SHANGHAI}, "2024", {"start": "2024-01-01 00:00:00", "end": "2024-12-31 23:59:59"}),
    ],
)
def test_a_value_goes_out_in_the_upstreams_spelling_and_comes_back_in_the_agents(spec, ours, theirs):
    schema = {} if isinstance(ours, list) else {"type": TYPES.get(type(ours), "number")}
    mapped = capability({"x": {"field": "rows.their_x", **spec}}, schema)
    assert Outbound(mapped).apply({"x": ours}) == {"x": theirs}
    result, unread = Inbound(mapped).apply({"rows": [{"their_x": theirs, "other": 1}]})
    assert (dumps(result), unread) == (dumps({"rows": [{"x": ours, "other": 1}]}), [])


def test_a_time_is_moved_to_the_upstreams_zone():
    assert Outbound(capability({"x": SHANGHAI})).apply({"x": "2024-06-30T20:00:00Z"}) == {"x": "2024-07-01 04:00:00"}


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ({"values": {"paid": 1}}, 1),
        ({"date": "%Y%m%d"}, "soon"),
        ({"scale": 100}, loads("0.005")),
        ({"period": "inclusive"}, "2024Q5"),
        ({"period": "inclusive"}, "2024-00"),
        ({"period": "inclusive"}, "2024Q0"),
        ({"split": "{a}-{b}-{c}/{d}"}, "-" * 100_000),
    ],
    ids=range(7),
)
def test_a_value_that_the_upstream_cannot_take_is_refused(spec, value):
    with pytest.raises(Failure, match="INVALID_PARAMS: x: expected"):
        Outbound(capability({"x": spec})).apply({"x": value})


def test_a_value_that_cannot_be_read_stays_and_is_named():
    inbound = Inbound(capability({"state": {"field": "s", "values": {"paid": 1}}}))
    assert inbound.apply([{"s": "1"}, {"s": 7}]) == ([{"state": "paid"}, {"state": 7}], ["state"])


def test_two_fields_can_swap_names():
    inbound = Inbound(capability({"a": {"field": "b"}, "b": {"field": "a"}}))
    assert inbound.apply({"a": 1, "b": 2})[0] == {"b": 1, "a": 2}


def test_a_field_inside_a_parameter_is_renamed_and_cannot_be_given_by_its_new_name():
    outbound = Outbound(capability({"x.sku": {"send_as": "code"}}, {"items": {"properties": {"sku": {}}}}))
    assert outbound.apply({"x": [{"sku": "a", "n": 1}]}) == {"x": [{"code": "a", "n": 1}]}
    with pytest.raises(Failure, match="Did you mean 'sku'"):
        outbound.apply({"x": [{"code": "a"}]})


@pytest.mark.parametrize("listed", ["user.ssn", "user.sfzh"])
def test_a_renamed_field_is_redacted_under_either_name(listed):
    output_filter = OutputFilter(capability({"ssn": {"field": "user.sfzh"}}, result={"redact": {"fields": [listed]}}))
    assert output_filter.result({"user": {"ssn": 1, "sfzh": 1}}) == {
        "user": {"ssn": "[redacted]", "sfzh": "[redacted]"}
    }
