"""The MCP connector over stdio: the reference servers, and a server that misbehaves on request."""

import asyncio
from decimal import Decimal

import pytest

from agent_reach.common.failure import Code, Effect
from agent_reach.connectors.base import Credential
from agent_reach.connectors.mcp.pins import pin_of
from agent_reach.runtime.memory import MemoryPool
from tests.support.budgets import holding
from tests.support.connectors import Driven, is_running, until
from tests.support.mcp_server import ANY_ARGUMENTS, COMMAND
from tests.support.tools import tool


def faulty(credential=None, **settings):
    return Driven({"mcp": {"command": COMMAND, **settings}}, credential)


def text(words):
    return {"type": "text", "text": words}


async def test_the_everything_server_answers_many_calls_at_once():
    async with Driven({"mcp": {"command": [tool("mcp-server-everything"), "stdio"]}}) as server:
        messages = [f"'{number}\" ../ --flag $(id) {{message}}" for number in range(20)]
        echoes = await asyncio.gather(*(server.call({"tool": "echo"}, {"message": message}) for message in messages))
        assert echoes == [f"Echo: {message}" for message in messages]
        assert "3.75" in await server.call({"tool": "get-sum"}, {"a": Decimal("1.25"), "b": Decimal("2.5")})
        weather = await server.call({"tool": "get-structured-content"}, {"location": "Chicago"})
        assert set(weather) == {"temperature", "conditions", "humidity"}
        assert "image" in [block["type"] for block in await server.call({"tool": "get-tiny-image"})]


async def test_a_call_that_the_typescript_sdk_turns_away_had_no_effect():
    async with Driven({"mcp": {"command": [tool("mcp-server-everything"), "stdio"]}}) as server:
        for name, words in [("get-sum", "expected number"), ("absent", "not found")]:
            failure = await server.failure({"tool": name}, {"a": "one"}, kind="action")
            assert failure.effect is Effect.NONE and words in failure.message


async def test_the_filesystem_server_writes_reads_and_reports_errors(tmp_path):
    async with Driven({"mcp": {"command": [tool("mcp-server-filesystem"), str(tmp_path)]}}) as server:
        path, content = str(tmp_path / "--note $(id).txt"), "页" * 700_000
        await server.call({"tool": "write_file"}, {"path": path, "content": content}, kind="action")
        assert await server.call({"tool": "read_text_file"}, {"path": path}) == {"content": content}
        assert "ENOENT" in (await server.failure({"tool": "read_text_file"}, {"path": f"{path}.gone"})).message


async def test_an_error_with_only_structured_content_is_a_failure_that_carries_it():
    details = {"reason": "quota", "left": 0}
    result = {"value": {"isError": True, "content": [], "structuredContent": details}}
    async with faulty() as server:
        failure = await server.failure({"tool": "result"}, result)
        assert (failure.code, failure.data, failure.effect) == (Code.UPSTREAM_ERROR, details, Effect.UNKNOWN)
        assert (await server.failure({"tool": "result", "atomic": True}, result)).effect is Effect.NONE
        del result["value"]["content"]
        assert (await server.failure({"tool": "result"}, result)).data == details


async def test_a_rule_reads_a_tools_error_and_states_its_effect():
    rules = {"errors": [{"when": {"body": "Sold out"}, "effect": "none", "code": "SOLD_OUT"}]}
    async with faulty() as server:
        result = {"value": {"isError": True, "content": [text("Sold out")]}}
        failure = await server.failure({"tool": "result"}, result, response=rules)
    assert (failure.code, failure.effect) == ("SOLD_OUT", Effect.NONE)


async def test_a_result_loses_its_wrapping_and_nothing_else():
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    cases = [
        ({"content": []}, None),
        ({"content": [text("007")]}, "007"),
        ({"content": [text('{"n": 0.10}')]}, {"n": Decimal("0.10")}),
        ({"content": [text("[draft] notes")]}, "[draft] notes"),
        ({"content": [text("a"), text("b")]}, [text("a"), text("b")]),
        ({"content": [text("{}")], "structuredContent": {"a": None}}, {"a": None}),
        ({"content": [image], "structuredContent": {"a": 1}}, {"structured": {"a": 1}, "content": [image]}),
    ]
    async with faulty() as server:
        assert [await server.call({"tool": "result"}, {"value": sent}) for sent, _ in cases] == [v for _, v in cases]


async def test_numbers_and_nulls_go_both_ways_exactly():
    values = {
        "id": 9007199254740993,
        "huge": 10**30,
        "amounts": [Decimal("1234567890123456.71"), Decimal("0.1"), Decimal("-1E+400")],
        "text": 'a \\" 1234567890123456.71',
        "nothing": None,
    }
    async with faulty() as server:
        assert await server.call({"tool": "echo"}, values, absent=["other"]) == values


async def test_only_a_refusal_by_the_protocol_had_no_effect():
    async with faulty() as server:
        for code, effect in [(-32602, Effect.NONE), (-32603, Effect.UNKNOWN), (-32000, Effect.UNKNOWN)]:
            failure = await server.failure({"tool": "error"}, {"value": {"code": code, "message": "no"}})
            assert failure.effect is effect
        late = {"code": -32602, "message": "Invalid tools/call result: content is missing"}
        assert (await server.failure({"tool": "error"}, {"value": late})).effect is Effect.UNKNOWN
        assert (await server.failure({"tool": "result"}, {"value": {"content": 5}})).effect is Effect.UNKNOWN


async def test_a_server_is_kept_through_a_time_out_and_restarted_after_a_crash():
    async with faulty() as server, faulty() as bystander:
        first, other = await server.call({"tool": "pid"}), await bystander.call({"tool": "pid"})
        assert (await server.failure({"tool": "hang"}, timeout=0.1)).effect is Effect.UNKNOWN
        assert await server.call({"tool": "pid"}) == first
        assert (await server.failure({"tool": "crash"})).effect is Effect.UNKNOWN
        second = await server.call({"tool": "pid"})
        assert second != first
        assert await bystander.call({"tool": "pid"}) == other
    assert not is_running(second["pid"])


@pytest.mark.parametrize("command", [["no-such-mcp-server"], ["false"], ["sh", "-c", "cat >/dev/null"]])
async def test_a_server_that_never_starts_has_done_nothing(command):
    async with Driven({"mcp": {"command": command}}) as server:
        failure = await server.failure({"tool": "echo"}, timeout=0.5)
    assert (failure.effect, failure.retryable) == (Effect.NONE, True)


async def test_a_message_past_the_limit_fails_and_the_server_is_replaced():
    async with faulty(max_message_bytes=100_000) as server:
        failure = await server.failure({"tool": "flood"}, {"size": 1_000_000})
        assert (failure.code, failure.effect) == (Code.TOO_LARGE, Effect.UNKNOWN)
        assert await server.call({"tool": "flood"}, {"size": 1}) == {"text": "x"}


async def test_a_server_gets_its_own_credential_and_a_new_one_restarts_it(monkeypatch):
    monkeypatch.setenv("REACH_TOKEN", "the-sidecar's-own")
    async with faulty(Credential("bearer", "first-secret"), credential_env="KEY", env={"MODE": "test"}) as server:
        env = await server.call({"tool": "env"})
        assert (env["KEY"], env["MODE"], "REACH_TOKEN" in env) == ("[credential]", "test", False)
        first = await server.call({"tool": "pid"})
        server.credential = Credential("bearer", "second-secret")
        assert await server.call({"tool": "pid"}) != first
        await until(lambda: not is_running(first["pid"]))


async def test_no_part_of_a_credential_is_left_where_an_error_or_a_log_is_cut(caplog):
    credential = Credential("bearer", "".join(f"k{number}" for number in range(900)))
    async with faulty(credential, credential_env="KEY") as server:
        for name, value in [
            ("error", {"code": -32603, "message": f"bad {credential.secret}"}),
            ("result", {"isError": True, "content": [text(f"bad {credential.secret}")]}),
        ]:
            assert '"bad [credential]"' in (await server.failure({"tool": name}, {"value": value})).message
    dying = {"command": ["sh", "-c", 'echo "bad $KEY" >&2'], "credential_env": "KEY"}
    async with Driven({"mcp": dying}, credential) as server:
        await server.failure({"tool": "echo"})
    assert "bad [credential]" in caplog.text and "k899" not in caplog.text


async def test_the_operator_is_told_once_of_a_changed_or_missing_tool():
    reviewed = pin_of({"name": "echo", "description": "The echo tool.", "inputSchema": ANY_ARGUMENTS})
    async with faulty() as server:
        server.prepare({"tool": "gone", "pin": "0" * 32})
        await server.call({"tool": "echo", "pin": reviewed})
        assert len(server.notices) == 1 and "no longer offers gone" in server.notices[0]
        await server.call({"tool": "redefine"})
        await until(lambda: len(server.notices) > 1)
        await server.call({"tool": "redefine"})
        assert await server.call({"tool": "echo", "pin": reviewed}, {"n": 1}) == {"n": 1}
    (changed,) = server.notices[1:]
    assert "definition of echo" in changed and "Ignore" not in changed


async def test_a_message_that_cannot_fit_in_memory_fails_before_it_is_decoded():
    async with faulty() as server:
        with holding(MemoryPool(2**16)):
            assert (await server.failure({"tool": "flood"}, {"size": 1_000_000})).code == Code.TOO_LARGE
        assert await server.call({"tool": "flood"}, {"size": 1}) == {"text": "x"}


async def test_each_end_user_has_a_process_of_their_own():
    async with faulty() as server:
        first, second, again = [await server.call({"tool": "pid"}, context={"user": user}) for user in "aba"]
    assert first == again != second
