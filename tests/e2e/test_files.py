"""Files, from an upstream to a model, a script or another call."""

import base64
import random
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web
from mcp import Client as McpClient

from agent_reach.adapters.anthropic import MessagesTools
from agent_reach.adapters.openai import ResponsesTools
from tests.support.processes import free_port
from tests.support.stack import Stack
from tests.support.upstream import Upstream

TOKEN = "sk-4eC39HqLyjWDarjtT1zdp7dc"
PNG = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(30_000)
WAV = b"RIFF\0\0\0\0WAVE" + bytes(100)
LARGE = random.Random(2).randbytes(1_000_000)  # more, in base64, than a caller may send as parameters
SOURCE = "".join(f"line {number}\n" for number in range(3000))
TEXT = {"type": "string"}
ONLY_IMAGES = {"capability": "open", "params": {"url": {"pattern": "^/(moved/|get/png$)"}}}


def b64(data):
    return base64.b64encode(data).decode()


def wrapped(data):
    return {"sha": "abc", "content": base64.encodebytes(data).decode(), "encoding": "base64"}


def capability(request, kind="query", connector="api", **properties):
    schema = {"type": "object", "properties": properties}
    return {"kind": kind, "connector": connector, "description": "A file.", "input": schema, "request": request}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        for name, data in {"png": PNG, "wav": WAV, "large": LARGE, "log": b"test"}.items():
            upstream.on(f"/get/{name}", lambda _, data=data: web.Response(body=data))
        upstream.on("/get/source", wrapped(SOURCE.encode()))
        upstream.on("/get/echo", wrapped(f"{'x' * 45} {TOKEN}".encode()))
        upstream.on("/get/album", [{"id": number, "photo": b64(PNG[: 300 + number])} for number in range(100)])
        upstream.on(
            "/moved/", lambda request: web.Response(status=302, headers={"location": f"/get/{request.url.name}"})
        )
        upstream.on("/put", {"stored": True})
        yield upstream


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("files")
    with closing(sqlite3.connect(folder / "a.db")) as database:
        database.execute("create table photos (data blob)")
    content = TEXT | {"description": "content must be base64 encoded"}
    with Stack(folder, env={"TOKEN": TOKEN}) as stack:
        stack.apply(
            {
                "credentials": {"api": {"bearer": {"env": "TOKEN"}}},
                "connectors": {
                    "api": {"http": {"base_url": upstream.url}, "credential": "api"},
                    "db": {"sql": {"url": f"sqlite:///{folder}/a.db"}},
                },
                "capabilities": {
                    "get": capability({"path": "/get/{name}"}, name=TEXT),
                    "put": capability({"method": "PUT", "path": "/put", "binary": "{file}"}, "action", file=TEXT),
                    "edit": capability(
                        {"method": "PUT", "path": "/put", "json": "{content}"}, "action", content=content
                    ),
                    "store": capability(
                        {"statement": "insert into photos values (:f)"}, "action", "db", f=TEXT | {"format": "binary"}
                    ),
                    "open": capability({"url": "{url}", "links": ["/get/*", "/moved/*"]}, url=TEXT),
                    "sql": capability({"read_only_sql": "{sql}"}, connector="db", sql=TEXT),
                },
                "agents": {
                    "clerk": {"allow": [{"capability": "*", "actions": True}, {"capability": "reach.run"}, ONLY_IMAGES]}
                },
            }
        )
        stack.mcp = f"127.0.0.1:{free_port()}"
        stack.start_sidecar("clerk", "--mcp-listen", stack.mcp)
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client(stack.sidecars[0])


def test_a_model_is_told_the_type_the_size_and_a_ref_and_code_gets_the_bytes(client):
    outcome = client.call("get", {"name": "png"})
    ref = outcome.data["ref"]
    assert outcome.data == {"content_type": "image/png", "size": len(PNG), "ref": ref}
    assert (outcome.truncated, [each.data for each in outcome.media]) == (False, [PNG])
    assert client.call("get", {"name": "png"}, full=True).data["base64"] == b64(PNG)
    assert client.fetch(ref, full=True).data["base64"] == b64(PNG)
    for spelling in (ref, ref.partition(".")[0]):
        fetched = client.fetch(spelling)
        assert (fetched.data.keys(), len(fetched.media)) == (outcome.data.keys(), 1)
    assert client.fetch(ref + "0").error.code == "INVALID_PARAMS"


def test_only_the_first_images_come_with_a_list_and_any_other_can_be_fetched(client):
    assert len(client.call("get", {"name": "album"}, max_tokens=20_000).media) == 4
    outcome = client.call("get", {"name": "album"}, max_tokens=100)
    assert (outcome.truncated, len(outcome.media)) == (True, 0)
    photo = client.fetch(outcome.ref, "[70].photo").data
    assert [each.data for each in client.fetch(photo["ref"]).media] == [PNG[:370]]


def test_a_ref_stands_for_its_file_in_a_call_for_the_same_user_only(client, upstream):
    file = client.call("get", {"name": "large"}, context={"user": "ann"}).data
    assert client.call("put", {"file": file}, context={"user": "bob"}).error.code == "INVALID_PARAMS"
    assert client.call("put", {"file": {"ref": file["ref"]}}, context={"user": "ann"}).ok
    assert upstream.seen[-1].body == LARGE


def test_a_download_is_redirected_only_where_its_grant_allows(client):
    assert client.call("open", {"url": "/moved/png"}).data["size"] == len(PNG)
    assert "grant does not allow" in client.call("open", {"url": "/moved/log"}).text


def test_a_blob_is_stored_from_a_ref_and_read_as_one(client):
    assert client.call("store", {"f": client.call("get", {"name": "png"}).data}).ok
    outcome = client.call("sql", {"sql": "select data from photos"})
    assert (outcome.data[0]["data"]["size"], outcome.media[0].data) == (len(PNG), PNG)


def test_text_in_base64_is_searched_as_text_and_holds_no_credential(client):
    outcome = client.call("get", {"name": "source"})
    assert outcome.data["content"].startswith("line 0\nline 1\n")
    assert "line 2500" in client.call("reach.fetch", {"ref": outcome.ref, "find": "LINE 2500"}).text
    assert TOKEN not in client.call("get", {"name": "echo"}).text


def test_a_script_edits_text_and_moves_bytes_with_no_base64(client, upstream):
    code = """
file = await call("get", {"name": "source"})
await call("edit", {"content": file["content"].replace("line 2500", "changed")})
await call("put", {"file": await call("get", {"name": "large"})})
await call("put", {"file": await call("get", {"name": "log"})})
await call("get", {"name": "png"})
"""
    outcome = client.call("reach.run", {"code": code})
    assert [each.data for each in outcome.media] == [PNG], outcome.text
    edited, large, log = upstream.requests("/put")[-3:]
    assert base64.b64decode(edited.json).decode() == SOURCE.replace("line 2500", "changed")
    assert (large.body, log.body) == (LARGE, b"test")

    code = f'await call("put", {{"file": await fetch("{outcome.data["ref"]}")}})'
    assert client.call("reach.run", {"code": code}).ok
    assert upstream.seen[-1].body == PNG
    assert "text or base64" in client.call("reach.run", {"code": 'await call("put", {"file": "aGk="})'}).text


async def test_an_mcp_client_gets_images_and_audio_as_such(stack):
    async with McpClient(f"http://{stack.mcp}/mcp") as mcp:
        for name, kind, data in [("png", "image", PNG), ("wav", "audio", WAV)]:
            text, block = (await mcp.call_tool("get", {"name": name})).content
            assert (block.type, block.mime_type, block.data) == (kind, f"{kind}/{name}", b64(data))
            assert len(text.text) < 200


def test_the_apis_that_take_an_image_in_a_result_are_given_it(client):
    use = {"type": "tool_use", "id": "1", "name": "get", "input": {"name": "png"}}
    ((result,),) = [reply["content"] for reply in MessagesTools(client).dispatch({"content": [use]})]
    assert result["content"][1]["source"] == {"type": "base64", "media_type": "image/png", "data": b64(PNG)}
    call = {"type": "function_call", "call_id": "1", "name": "get", "arguments": '{"name": "png"}'}
    (result,) = ResponsesTools(client).dispatch({"output": [call]})
    assert result["output"][1] == {"type": "input_image", "image_url": f"data:image/png;base64,{b64(PNG)}"}


async def test_the_frameworks_are_given_an_image_in_their_own_types(client):
    from agents import ItemHelpers
    from agents.tool_context import ToolContext
    from openai.types.responses import ResponseFunctionToolCall
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from agent_reach.adapters import langchain, openai_agents
    from agent_reach.adapters.pydantic_ai import ReachToolset

    arguments = '{"name": "png"}'
    tool = next(tool for tool in langchain.reach_tools(client) if tool.name == "get")
    message = tool.invoke({"type": "tool_call", "id": "1", "name": "get", "args": {"name": "png"}})
    assert (message.content_blocks[1]["type"], message.content_blocks[1]["base64"]) == ("image", b64(PNG))

    tool = next(tool for tool in openai_agents.reach_tools(client) if tool.name == "get")
    context = ToolContext(None, tool_name="get", tool_call_id="1", tool_arguments=arguments)
    call = ResponseFunctionToolCall(type="function_call", call_id="1", name="get", arguments=arguments)
    item = ItemHelpers.tool_call_output_item(call, await tool.on_invoke_tool(context, arguments))
    assert item["output"][1]["image_url"].endswith(b64(PNG))

    parts = iter([ToolCallPart("get", arguments), TextPart("Done.")])
    agent = Agent(FunctionModel(lambda *_: ModelResponse([next(parts)])), toolsets=[ReachToolset(client)])
    assert (await agent.run("Look.")).all_messages()[2].parts[0].content[1].data == PNG
