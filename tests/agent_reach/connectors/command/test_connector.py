import asyncio
from decimal import Decimal

import pytest

from agent_reach.common.failure import Code, Effect
from agent_reach.common.problems import CatalogError
from agent_reach.connectors.base import Credential
from tests.support.budgets import needs_memory
from tests.support.connectors import Driven, is_running, until

SHOW = ["printf", "<%s>"]
# Starts a grandchild, and writes its pid to the file `pid`.
SPAWN = "sleep 600 & echo $! > pid.new; mv pid.new pid;"


@pytest.fixture
async def commands(tmp_path):
    async with Driven({"command": {"cwd": str(tmp_path), "max_output_bytes": 500_000}}) as driven:
        yield driven


async def shown(commands, words, params, **options):
    return (await commands.call({"argv": [*SHOW, *words]}, params, **options))["stdout"]


@pytest.mark.parametrize(
    "value", ["a b", 'it\'s "x"', "$(touch x) `id` $HOME", "; ls | cat", "../*", "{v}", "", "页\n"]
)
async def test_a_value_is_one_plain_argument(commands, value):
    assert await shown(commands, ["{v}", "--name={v}"], {"v": value}) == f"<{value}><--name={value}>"


async def test_a_value_that_looks_like_an_option_passes_only_where_it_cannot_be_one(commands):
    assert (
        await shown(commands, ["--to={v}", "--", "{v}", "{v}"], {"v": "--flag"}) == "<--to=--flag><--><--flag><--flag>"
    )
    for words, value in [
        (["{v}"], "--flag"),
        (["{v}"], -1),
        (["{v}"], ["fine", "-x"]),
        (["{empty}{v}"], "-x"),
        (["--", "ls", "{v}"], "-x"),
        ([["--", "{gone}"], "{v}"], "-x"),
    ]:
        failure = await commands.failure({"argv": [*SHOW, *words]}, {"v": value, "empty": ""}, absent=["gone"])
        assert (failure.code, failure.effect) == (Code.INVALID_PARAMS, Effect.NONE)


async def test_a_group_is_left_out_whole_and_other_values_are_required(commands):
    words = [["-n", "{count}"], ["--skip", "{skip}"], "{files}"]
    assert await shown(commands, words, {"skip": 0, "files": ["a", "b c"]}, absent=["count"]) == "<--skip><0><a><b c>"
    for params in ({}, {"files": []}, {"files": "a\0"}, {"files": "x" * 3_000_000}):
        assert (await commands.failure({"argv": [*SHOW, "{files}"]}, params)).code == Code.INVALID_PARAMS


@pytest.mark.parametrize(
    "argv", [[], ["{v}"], ["ls", "--{v}"], ["ls", "-{v}"], ["/bin/sh", "-ec", "echo {v}"], ["python3", "-c", "{v}"]]
)
async def test_a_catalog_cannot_make_a_value_into_code(commands, argv):
    with pytest.raises(CatalogError):
        commands.prepare({"argv": argv})


async def test_the_environment_is_clean_and_the_credential_is_masked(monkeypatch):
    monkeypatch.setenv("REACH_TOKEN", "the-sidecar's-own")
    entry = {"command": {"env": {"MODE": "test"}, "credential_env": "KEY"}}
    async with Driven(entry, Credential("bearer", "a-long-secret")) as commands:
        env = dict(line.split("=", 1) for line in (await commands.call({"argv": ["env"]}))["stdout"].splitlines())
        failure = await commands.failure({"argv": ["sh", "-c", "echo bad key $KEY >&2; exit 3"]})
    assert set(env) == {"PATH", "LANG", "MODE", "KEY"} and env["KEY"] == "[credential]"
    assert "exit code 3. bad key [credential]" in failure.message


async def test_no_part_of_a_credential_is_left_where_an_error_is_cut_or_is_not_utf_8():
    secret = "".join(f"k{number}" for number in range(400))
    async with Driven({"command": {"credential_env": "KEY"}}, Credential("bearer", secret)) as commands:
        failure = await commands.failure({"argv": ["sh", "-c", 'echo "bad $KEY" >&2; exit 1']})
        assert "bad [credential]" in failure.message and "k399" not in failure.message
        wide = await commands.call({"argv": ["sh", "-c", 'printf "$KEY" | iconv -t utf-16le']})
        assert wide["stdout"].encode().decode("utf-16-le") == "[credential]"


async def test_a_value_cannot_make_the_program_read_a_file(commands, tmp_path):
    (tmp_path / "token").touch()
    for word, value in [
        ("{v}", "@token"),
        ("--data={v}", f"@{tmp_path}/token"),
        ("{v}", "part=@token;type=text/plain"),
    ]:
        assert (await commands.failure({"argv": [*SHOW, word]}, {"v": value})).code == Code.INVALID_PARAMS
    assert await shown(commands, ["{v}"], {"v": ["@ada", "@scope/kit", "me@token"]}) == "<@ada><@scope/kit><me@token>"
    assert await shown(commands, ["@{v}"], {"v": "token"}) == "<@token>"


async def test_json_goes_in_and_out_exactly(commands):
    value = {"amount": Decimal("1234567890123456.70"), "text": "x" * 300_000}
    result = await commands.call({"argv": ["cat"], "stdin": {"json": "{v}"}, "stdout": "json"}, {"v": value})
    assert result == {"exit_code": 0, "stdout": value, "stderr": ""}


async def test_input_that_the_program_never_reads_is_no_failure(commands):
    assert (await commands.call({"argv": ["true"], "stdin": {"text": "{v}"}}, {"v": "x" * 2_000_000}))["exit_code"] == 0


@pytest.mark.parametrize(
    ("request_", "effect"),
    [
        ({"argv": ["no-such-program"]}, Effect.NONE),
        ({"argv": ["false"]}, Effect.UNKNOWN),
        ({"argv": ["false"], "atomic": True}, Effect.NONE),
        ({"argv": ["sh", "-c", "kill -9 $$"], "atomic": True}, Effect.UNKNOWN),
        ({"argv": ["echo", "words"], "stdout": "json"}, Effect.APPLIED),
    ],
)
async def test_each_failure_has_the_effect_that_it_proves(commands, request_, effect):
    assert (await commands.failure(request_, kind="action")).effect is effect


async def test_another_exit_code_can_be_a_success(commands):
    assert (await commands.call({"argv": ["false"], "success_codes": [0, 1]}))["exit_code"] == 1


async def test_endless_output_is_cut_off(commands):
    failure = await commands.failure({"argv": ["yes"]})
    assert (failure.code, failure.effect) == (Code.TOO_LARGE, Effect.UNKNOWN)


@pytest.mark.parametrize("ending", ["deadline", "cancellation", "exit"])
async def test_the_whole_group_ends_with_the_call(commands, tmp_path, ending):
    request = {"argv": ["sh", "-c", SPAWN + ("" if ending == "exit" else "wait")]}
    if ending == "exit":
        await commands.call(request)
    elif ending == "deadline":
        assert (await commands.failure(request, timeout=2)).effect is Effect.UNKNOWN
    else:
        call = asyncio.create_task(commands.call(request))
        await until((tmp_path / "pid").exists)
        call.cancel()
    await until(lambda: not is_running(int((tmp_path / "pid").read_text())))


async def test_a_call_that_never_got_its_turn_had_no_effect():
    async with Driven({"command": {"max_processes": 1}}) as commands:
        first = asyncio.create_task(commands.call({"argv": ["sleep", 600]}))
        await asyncio.sleep(0)
        assert (await commands.failure({"argv": ["true"]}, timeout=0.1)).effect is Effect.NONE
        first.cancel()
        await commands.call({"argv": ["true"]})


async def test_large_output_is_decoded_only_when_there_is_memory():
    async with Driven({"command": {}}) as commands:
        assert (await needs_memory(lambda: commands.call({"argv": ["seq", "9999"]})))["stdout"].endswith("9999\n")
