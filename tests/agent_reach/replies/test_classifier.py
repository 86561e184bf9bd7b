"""What a failed reply is taken to prove, and how long it asks the caller to wait."""

import time

import pytest

from agent_reach.catalog.results import ResponseSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Cause, Effect, Failure
from agent_reach.core.resilience.retries import provably_refused
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply

OK, CODE, NO_ERRORS = {"body.ok": True}, {"body.code": 0}, {"body.errors": None}
RESOLVER_ERROR = {"message": "No", "path": ["order", "total"]}
USER_ERRORS = {"length(body.data.create.userErrors)": 0}


def classified(body=None, status=200, headers=None, **response):
    with pytest.raises(Failure) as raised:
        ResponseClassifier("api", parse(ResponseSpec, response)).result_of(Reply(body, status, headers or {}))
    return raised.value


@pytest.mark.parametrize(
    ("condition", "body"),
    [
        (NO_ERRORS, {"data": {"order": {"id": 7}}, "errors": [{"message": "The mail was not sent"}]}),
        (NO_ERRORS, {"data": {"send": {"status": "SENT"}}, "errors": [{"message": "No"}]}),
        (NO_ERRORS, {"data": None, "errors": [RESOLVER_ERROR]}),
        (USER_ERRORS, {"data": {"create": {"order": {"id": 7}, "userErrors": [{"message": "No"}]}}}),
        ({"body.errors": False}, {"errors": True, "items": [{"index": {"_id": "1", "status": 201}}]}),
        ({"body[1].success": True}, [{"success": True, "id": "a1"}, {"success": False}]),
        (CODE, {"code": 3, "data": 7}),
        (OK, {"ok": False, "created": 2, "failed": 1}),
        (OK, {"ok": False, "error": "not_pinned", "message": {"id": 7}}),
        ({"body.state": "done"}, {"state": "pending"}),
    ],
)
def test_a_failed_reply_that_also_carries_a_result_is_unknown(condition, body):
    assert classified(body, success_when=condition).effect is Effect.UNKNOWN


@pytest.mark.parametrize(
    ("condition", "body"),
    [
        (OK, {"ok": False, "error": "internal_error"}),
        (OK, {"ok": False, "error": "fatal_error"}),
        (OK, {"ok": False, "error": {"status": "DEADLINE_EXCEEDED"}}),
        (CODE, {"code": 500}),
        (CODE, {"code": -1, "msg": "系统繁忙"}),
        (CODE, {"code": 9, "errorMessage": "The bank timed out."}),
        ({"body.error": None}, {"id": 1, "error": {"code": -32603, "message": "Oops"}}),
        (NO_ERRORS, {"errors": [{"message": "Oops", "extensions": {"code": "INTERNAL_SERVER_ERROR"}}]}),
        ({"body": "OK"}, "Internal Server Error"),
    ],
)
def test_a_failed_reply_whose_error_is_the_servers_own_is_unknown(condition, body):
    assert classified(body, success_when=condition).effect is Effect.UNKNOWN


@pytest.mark.parametrize(
    ("condition", "body"),
    [
        (OK, {"ok": False, "error": "channel_not_found", "response_metadata": {"messages": ["No such channel"]}}),
        (OK, {"ok": False, "error": "missing_scope", "needed": "chat:write", "provided": "identify"}),
        (OK, {"ok": False, "errors": [{"path": ["timeout"], "message": "A timeout is at most 500."}]}),
        (CODE, {"code": 4001, "msg": "Out of stock", "data": {}, "request_id": "a1"}),
        (NO_ERRORS, {"data": None, "errors": [{"message": "Cannot query field", "locations": [{"line": 500}]}]}),
        (USER_ERRORS, {"data": {"create": {"order": None, "userErrors": [{"message": "No", "field": ["sku"]}]}}}),
        ({"body.error": None}, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "data": {"field": "sku"}}}),
        ({"body.reply.result": "ok"}, {"reply": {"result": "refused", "reason": "Closed"}}),
    ],
)
@pytest.mark.parametrize("extract", [{}, {"extract": "body"}, {"extract": "{id: body.data.id, status: status}"}])
def test_a_plain_refusal_had_no_effect(condition, body, extract):
    assert classified(body, success_when=condition, **extract).effect is Effect.NONE


def test_what_the_capability_extracts_is_a_result_under_any_name():
    body = {"ok": False, "error": "not_pinned", "ts": "17.5"}
    assert classified(body, success_when=OK, extract="body.ts").effect is Effect.UNKNOWN


def test_a_status_that_acknowledges_the_request_is_no_refusal():
    assert classified({}, 200, success_when={"status": 201}).effect is Effect.UNKNOWN
    assert classified({"ok": False}, 207, success_when=OK).effect is Effect.UNKNOWN


def test_a_4xx_is_a_refusal_unless_graphql_had_begun_to_run():
    assert classified({"code": "exists", "data": {"id": 7}}, 409).effect is Effect.NONE
    assert classified({"data": {"order": {"id": 7}}, "errors": [RESOLVER_ERROR]}, 400).effect is Effect.UNKNOWN


@pytest.mark.parametrize("status", [409, 503])
@pytest.mark.parametrize("effect", ["none", "unknown", "applied"])
def test_a_rule_states_the_effect(status, effect):
    failure = classified(status=status, errors=[{"when": {"status": status}, "effect": effect}])
    assert failure.effect is Effect[effect.upper()]
    assert provably_refused(failure) is (effect == "none")
    assert failure.retryable is (status == 503 and effect != "applied")


def test_an_error_that_took_effect_cannot_be_one_to_try_again():
    with pytest.raises(ValueError, match="treat_as"):
        parse(ResponseSpec, {"errors": [{"when": {"status": 409}, "effect": "applied", "treat_as": "transient"}]})


def used_up(reset):
    return {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(reset))}


@pytest.mark.parametrize("status", [403, 429])
def test_a_rate_limit_is_known_under_either_status_and_says_how_long_to_wait(status):
    secondary = {"message": "You have exceeded a secondary rate limit."}
    for failure, seconds in [
        (classified({}, status, {"retry-after": "30"}), 30),
        (classified({}, status, used_up(time.time() + 900)), 900),
        (classified({}, status, used_up((time.time() + 900) * 1000)), 900),
        (classified({}, status, used_up(45)), 45),
        (classified(secondary, status), 60),
    ]:
        assert (failure.cause, failure.retry_after) == (Cause.TRANSIENT, pytest.approx(seconds, rel=0.1))
        assert provably_refused(failure) and "credential" not in failure.suggestion


def test_a_403_with_requests_to_spare_is_about_the_credential():
    failure = classified({}, 403, used_up(time.time() + 900) | {"x-ratelimit-remaining": "4999"})
    assert (failure.cause, failure.retry_after) == (Cause.PERMANENT, 0)
    assert "credential" in failure.suggestion
