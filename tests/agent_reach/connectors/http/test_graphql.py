import pytest
from aiohttp import web

from agent_reach.common.failure import Cause, Effect
from agent_reach.common.problems import CatalogError
from tests.support.connectors import Driven

MUTATION = {"graphql": "mutation ($id: ID!, $note: String) {pay(id: $id, note: $note) {id}}"}
MUTATION["variables"] = {"id": "{id}", "note": "{note}"}
NO = [{"message": "No"}]
IN_FIELD = [{"message": "No", "path": ["pay", "receipt"]}]


@pytest.fixture
async def pay(upstream):
    async with Driven({"http": {"base_url": f"{upstream.url}/graphql"}}) as api:

        async def pay(body, status=200, fails=True, **options):
            upstream.on("/graphql", lambda _: web.json_response(body, status=status))
            call = api.failure if fails else api.call
            return await call(MUTATION, {"id": "{x}"}, absent=["note"], kind="action", **options)

        yield pay


async def test_an_operation_is_sent_as_it_is_with_the_variables_that_have_values(upstream, pay):
    body = {"data": {"pay": {"id": 1}}, "errors": []}
    assert await pay(body, fails=False) == body
    seen = upstream.seen[-1]
    assert (seen.method, seen.path) == ("POST", "/graphql")
    assert seen.json == {"query": MUTATION["graphql"], "variables": {"id": "{x}"}}


async def test_a_mutation_that_may_have_run_is_in_doubt(pay):
    for body, status in [
        ({"data": {"pay": {"id": 1}}, "errors": NO}, 200),
        ({"data": {"pay": {"id": 1}}, "errors": NO}, 400),
        ({"data": {"pay": None}, "errors": NO}, 200),
        ({"data": None, "errors": IN_FIELD}, 200),
        ({"data": None, "errors": NO}, 200),
        ({"errors": IN_FIELD}, 200),
        ({"errors": [{"message": "Something went wrong"}]}, 200),
        ({"errors": [{"message": "No JSON from the webhook", "extensions": {"code": "unexpected"}}]}, 200),
        ({"data": {"pay": None}, "errors": [IN_FIELD[0] | {"extensions": {"code": "THROTTLED"}}]}, 200),
        ({"errors": NO}, 502),
        ({"message": "Welcome"}, 200),
        ({"data": {"pay": {"order": {"id": 1}, "userErrors": NO}}}, 200),
        ({"data": {"pay": {"id": 1, "userErrors": NO}}}, 200),
        ({"data": {"pay": {"userErrors": NO}}}, 200),
        ({"data": {"pay": {"order": None, "errors": [{"message": "Internal error"}]}}}, 200),
        ({"data": {"first": True, "pay": {"order": None, "userErrors": NO}}}, 200),
    ]:
        assert (await pay(body, status)).effect is Effect.UNKNOWN, body


async def test_a_mutation_that_was_turned_away_changed_nothing(pay):
    for body, status in [
        ({"errors": NO}, 200),
        ({"errors": NO}, 400),
        ({"data": None, "errors": [{"message": "Unknown field", "locations": [{"line": 1, "column": 2}]}]}, 200),
        ({"errors": [{"message": "Unknown field", "path": ["mutation pay", "pay"]}]}, 200),
        ({"data": {"pay": {"order": None, "userErrors": NO}}}, 200),
        ({"data": {"pay": {"id": None, "errors": ["No"]}}}, 200),
        ({"data": {"pay": {"success": False}}}, 200),
        ({"data": {"pay": {"__typename": "CardError", "message": "No", "retries": 1}}}, 200),
        ({"data": {"billing": {"pay": {"order": None, "userErrors": NO}}}}, 200),
    ]:
        assert (await pay(body, status)).effect is Effect.NONE, body


async def test_a_records_own_errors_are_data_and_success_when_overrules_a_payloads(pay):
    job = {"data": {"pay": {"id": 1, "errors": NO, "success": False}}}
    assert await pay(job, fails=False) == job
    checked, response = {"data": {"pay": {"errors": NO}}}, {"success_when": {"status": 200}}
    assert await pay(checked, fails=False, response=response) == checked


async def test_a_partial_answer_is_a_failure_that_carries_its_data_in_the_results_shape(pay):
    body = {"data": {"pay": {"id": 1, "receipt": None}}, "errors": [IN_FIELD[0] | {"extensions": {"sql": "select"}}]}
    failure = await pay(body, response={"extract": "body.data.pay"})
    assert failure.message == 'upstream answered only in part: "No" at pay.receipt.'
    assert failure.data == {"id": 1, "receipt": None}


async def test_an_errors_code_can_mean_a_rate_limit_a_bad_token_or_what_a_rule_says(pay):
    throttled = await pay({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]})
    assert (throttled.cause, throttled.effect, throttled.reply.status) == (Cause.TRANSIENT, Effect.NONE, 429)
    expired = await pay({"errors": [{"message": "Expired", "extensions": {"code": "invalid-jwt"}}]})
    assert expired.cause is Cause.CREDENTIAL
    rule = {"when": {"body.errors[0].message": "No"}, "effect": "none"}
    assert (await pay({"data": None, "errors": IN_FIELD}, response={"errors": [rule]})).effect is Effect.NONE


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        (MUTATION, "A mutation is an action"),
        ({"graphql": "{ a "}, "This is not GraphQL"),
        ({"graphql": "query A { a } query B { b }"}, "exactly one operation"),
        ({"graphql": "subscription { a }"}, "subscription cannot be called"),
        ({"graphql": "query ($id: ID!) { a(id: $id) }"}, r"needs \$id"),
        ({"graphql": "{ a }", "variables": {"id": 1}}, r"declares no \$id"),
        ({"variables": {"id": 1}}, "go with 'graphql'"),
    ],
)
def test_a_query_that_cannot_work_does_not_validate(request_, complaint):
    with pytest.raises(CatalogError, match=complaint):
        Driven({"http": {"base_url": "http://127.0.0.1:1"}}).prepare(request_)
