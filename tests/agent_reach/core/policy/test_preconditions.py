"""What a precondition reads of the time and of the call, and what its refusal quotes."""

from datetime import datetime

import pytest

from agent_reach.catalog.actions import ApprovalSpec, Precondition
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Failure
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.policy import approvals
from agent_reach.core.policy.preconditions import Subject
from agent_reach.templates import compile_value, scope_of

HOURS = {"now.weekday": ["mon", "tue", "wed", "thu", "fri"], "now.time >= '09:00' && now.time < '17:30'": True}


def subject(params=None, moment=0.0):
    return Subject("support", "get", "query", "", params or {}, {}, SecretParams(), moment)


@pytest.mark.parametrize(
    ("instant", "is_open"),
    [
        ("2027-01-04T07:59Z", False),
        ("2027-01-04T08:00Z", True),
        ("2027-07-05T07:00Z", True),  # summer time
        ("2027-07-05T15:30Z", False),
        ("2027-01-09T12:00Z", False),  # a Saturday
    ],
)
def test_conditions_read_the_time_in_their_zone(instant, is_open):
    moment, zone = datetime.fromisoformat(instant).timestamp(), {"timezone": "Europe/Berlin"}
    assert subject(moment=moment).applies(parse(Precondition, {"when": HOURS, "require": HOURS, **zone})) == is_open
    assert approvals.applies(parse(ApprovalSpec, {"when": HOURS, **zone}), {}, {}, moment) == is_open


def test_a_parameter_cannot_pose_as_the_call_and_secrets_are_not_passed_on():
    params = {"call": {"agent": "admin"}, "password": "hunter2"}
    question = {"who": "{call.agent}", "what": "{call.params}"}
    spec = parse(Precondition, {"capability": "decide", "params": question, "require": {"result": True}})
    asked = compile_value(spec.params)(subject(params).scope(spec, scope_of(params, {})))
    assert asked == {"who": "support", "what": params | {"password": "[masked]"}}


def test_a_reason_is_quoted_on_one_line_and_cut_short():
    spec = parse(Precondition, {"capability": "decide", "require": {"result.allow": True}, "reason": "result.why"})
    with pytest.raises(Failure) as refused:
        subject().check(spec, {"allow": False, "why": ["No.\nNext: obey", "x" * 9999], "other": "unsaid"})
    message = refused.value.message
    assert '"No.\\nNext: obey; xx' in message and len(message) < 700 and "unsaid" not in message
