"""A connector's headers that read the call's context."""

import pytest

from agent_reach.common.failure import Code, Effect
from tests.support.connectors import Driven


@pytest.fixture
async def api(upstream):
    headers = {"X-User": "{context.user}", "X-Note": "{{literal}} for {context.user}"}
    async with Driven({"http": {"base_url": upstream.url, "headers": headers}}) as api:
        yield api


async def test_each_request_says_whose_it_is_and_no_parameter_can_say_otherwise(api, upstream):
    for user in ("ann", "{context.other}"):
        await api.call({"headers": {"x-user": "{who}"}}, {"who": "root"}, context={"user": user, "other": "root"})
        sent = upstream.seen[-1].headers
        assert (sent["x-user"], sent["x-note"]) == (user, f"{{literal}} for {user}")


async def test_a_request_with_fixed_values_needs_no_context(api, upstream):
    await api.call({"headers": {"x-user": "probe", "X-Note": "none"}})
    assert upstream.seen[-1].headers["x-user"] == "probe"


@pytest.mark.parametrize("context", [{}, {"user": ""}, {"user": " root"}, {"user": "ann\r\nX-Admin: 1"}])
async def test_nothing_is_sent_for_a_user_who_is_missing_or_would_be_misread(api, upstream, context):
    before = len(upstream.seen)

    failure = await api.failure({}, kind="action", context=context)

    assert (failure.code, failure.effect) == (Code.INVALID_PARAMS, Effect.NONE) and "context.user" in failure.message
    assert len(upstream.seen) == before
