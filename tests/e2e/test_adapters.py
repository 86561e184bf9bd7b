"""Each adapter in its real framework. A loop returns the names of the tools offered, and the results that were read."""

import asyncio
import json
import subprocess
import sys

import pytest

from agent_reach import AsyncClient, ReachError
from agent_reach.adapters.anthropic import MessagesTools
from agent_reach.adapters.openai import ChatTools, ResponsesTools
from agent_reach.adapters.toolbox import Toolbox
from tests.support.processes import eventually
from tests.support.scripted_model import ScriptedModel
from tests.support.shop import TOOLS, TRACE_ID, TRACEPARENT, open_shop

USER = {"user": "u-7"}
ASK = {"role": "user", "content": "Refund my order."}


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    open_shop(stack, upstream)
    return stack.start_sidecar("clerk")


@pytest.fixture(scope="module")
def client(stack, sidecar):
    return stack.client(sidecar)


@pytest.fixture(autouse=True)
def nothing_is_reported_elsewhere(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


async def openai_chat(client, run, script, upstream):
    from openai import OpenAI

    model, tools, messages = ScriptedModel(upstream, run, script), ChatTools(client.run(run, context=USER)), [ASK]
    with OpenAI(base_url=model.url, api_key="none") as api:
        while True:
            completion = api.chat.completions.create(model="scripted", messages=messages, tools=tools.definitions())
            message = completion.choices[0].message
            if not (results := tools.dispatch(message)):
                break
            messages += [message, *results]
    last = model.requests[-1]
    return [t["function"]["name"] for t in last["tools"]], [
        m["content"] for m in last["messages"] if "tool_call_id" in m
    ]


async def openai_responses(client, run, script, upstream):
    from openai import AsyncOpenAI

    model, items = ScriptedModel(upstream, run, script), [ASK]
    async with AsyncOpenAI(base_url=model.url, api_key="none") as api, AsyncClient(address_of(client)) as own:
        tools = ResponsesTools(own)
        while True:
            response = await api.responses.create(model="scripted", input=items, tools=await tools.adefinitions())
            if not (results := await tools.adispatch(response, run_id=run, context=USER)):
                return seen_by_responses(model)
            items += [*response.output, *results]


async def anthropic_messages(client, run, script, upstream):
    from anthropic import Anthropic

    model, tools, messages = ScriptedModel(upstream, run, script), MessagesTools(client.run(run, context=USER)), [ASK]
    with Anthropic(base_url=model.url, api_key="none") as api:
        while True:
            message = api.messages.create(model="scripted", max_tokens=99, messages=messages, tools=tools.definitions())
            if not (results := tools.dispatch(message)):
                break
            messages += [{"role": "assistant", "content": message.content}, *results]
    last = model.requests[-1]
    blocks = [message["content"][0] for message in last["messages"][2::2]]
    assert [block["is_error"] for block in blocks] == [False, True, True]
    return [tool["name"] for tool in last["tools"]], [block["content"] for block in blocks]


async def openai_agents(client, run, script, upstream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
    from openai import AsyncOpenAI

    from agent_reach.adapters.openai_agents import reach_tools

    model, tools = ScriptedModel(upstream, run, script), reach_tools(client, caller=lambda c: {"context": c.context})
    async with AsyncOpenAI(base_url=model.url, api_key="none") as api:
        agent = Agent(name="clerk", model=OpenAIResponsesModel("scripted", api), tools=tools)
        await Runner.run(agent, [ASK], context=USER, run_config=RunConfig(group_id=run, tracing_disabled=True))
    return seen_by_responses(model)


async def pydantic_ai(client, run, script, upstream):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    from agent_reach.adapters.pydantic_ai import ReachToolset

    parts, offered = iter([*(ToolCallPart(name, json.dumps(args)) for name, args in script), TextPart("Done.")]), []

    def model(messages, info):
        offered[:] = [tool.name for tool in info.function_tools]
        return ModelResponse([next(parts)])

    agent = Agent(FunctionModel(model), toolsets=[ReachToolset(client, caller=lambda ctx: {"context": ctx.deps})])
    messages = (await agent.run(ASK["content"], deps=USER, conversation_id=run)).all_messages()
    return offered, [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]


async def langchain(client, run, script, upstream):
    from langchain.agents import create_agent

    model, tools, config = langchain_parts(client, run, script)
    return seen_by_langchain(model, create_agent(model, tools).invoke({"messages": [ASK]}, config))


async def langgraph(client, run, script, upstream):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model, tools, config = langchain_parts(client, run, script)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.bind_tools(tools).invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return seen_by_langchain(model, await graph.compile().ainvoke({"messages": [ASK]}, config))


def langchain_parts(client, run, script):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool

    from agent_reach.adapters.langchain import reach_tools

    class Model(GenericFakeChatModel):
        offered: list = []

        def bind_tools(self, tools, **options):
            self.offered = [convert_to_openai_tool(tool)["function"] for tool in tools]
            return self

    turns = [AIMessage("", tool_calls=[{"name": t, "args": a, "id": f"call_{n}"}]) for n, (t, a) in enumerate(script)]
    tools = reach_tools(client, caller=lambda config: {"context": {"user": config["configurable"]["user"]}})
    return Model(messages=iter([*turns, "Done."])), tools, {"configurable": {"thread_id": run, **USER}}


def seen_by_langchain(model, state):
    results = [message for message in state["messages"] if message.type == "tool"]
    assert [result.status for result in results] == ["success", "error", "error"]
    assert list(model.offered[0]["parameters"]["properties"]) == ["id", "config"]
    return [tool["name"] for tool in model.offered], [result.content for result in results]


def seen_by_responses(model):
    last = model.requests[-1]
    return [tool["name"] for tool in last["tools"]], [item["output"] for item in last["input"] if "output" in item]


def address_of(client):
    return client.asynchronous.connection.address


LOOPS = [openai_chat, openai_responses, anthropic_messages, openai_agents, pydantic_ai, langchain, langgraph]


@pytest.mark.parametrize("loop", LOOPS)
async def test_a_model_that_retries_a_lost_refund_under_a_new_call_id_refunds_once(stack, client, upstream, loop):
    from opentelemetry import propagate, trace

    run = loop.__name__
    refund = ("orders_refund", {"order": f"lost-{run}", "amount": 19.99})
    script = [("orders_get", {"id": 1, "config": run}), refund, refund]
    with trace.use_span(trace.get_current_span(propagate.extract({"traceparent": TRACEPARENT}))):
        offered, (order, first, second) = await loop(client, run, script, upstream)

    assert offered == TOOLS
    assert "shipped" in order and upstream.requests(f"/orders/1?config={run}")
    assert first.startswith("OUTCOME_UNKNOWN") and "It was not sent again" in second
    assert [seen.body for seen in upstream.requests(f"/refunds/lost-{run}")] == [b'{"amount":19.99}']
    records = stack.audit(at_least=3, run_id=run)
    assert [(record["context"], record["trace_id"]) for record in records] == [(USER, TRACE_ID)] * 3


def test_a_call_id_names_one_action_of_one_run(client, upstream):
    def refunds_after(order, call_id, run):
        assert not Toolbox(client).call("orders_refund", {"order": f"ids-{order}"}, call_id, {"run_id": run}).failed
        return len(upstream.requests("/refunds/ids-"))

    assert [refunds_after("a", "call_0", "one") for _ in range(2)] == [1, 1]
    assert refunds_after("b", "call_0", "one") == 2
    assert refunds_after("a", "call_0", "two") == 3
    assert [refunds_after("c", "call_0", "") for _ in range(2)] == [4, 5]


async def test_a_retry_after_the_framework_cancelled_a_refund_gets_its_outcome(stack, client, upstream):
    released, run = upstream.hold("/refunds/slow"), client.run("cancelled")
    first = asyncio.create_task(Toolbox(run).acall("orders_refund", {"order": "slow"}, "call_0"))
    await asyncio.to_thread(eventually, lambda: upstream.requests("/refunds/slow"), "the refund")
    first.cancel()
    await asyncio.wait([first])
    released.set()
    stack.audit(run_id="cancelled")
    assert "held" in (await Toolbox(run).acall("orders_refund", {"order": "slow"}, "call_1")).text
    assert len(upstream.requests("/refunds/slow")) == 1


def test_a_model_never_gets_the_repeat_or_full_of_its_client(client, upstream):
    toolbox = Toolbox(client.run("bound", repeat=True, full=True))
    assert toolbox.call("orders_list", {}).outcome.truncated
    client.call("orders.refund", {"order": "lost-bound"})
    assert toolbox.call("orders_refund", {"order": "lost-bound"}).failed
    assert len(upstream.requests("/refunds/lost-bound")) == 1


@pytest.mark.parametrize(
    ("tool", "arguments", "start"),
    [
        ("orders_get", '{"id": ', "INVALID_PARAMS"),
        ("orders_refund", '{"order": ', "INVALID_PARAMS"),
        ("orders_refund", "[]", "INVALID_PARAMS"),
        ("reach_find", "{}", "INVALID_PARAMS"),
        ("reach_call", '{"capability": "staff.list"}', "NOT_ALLOWED"),
        ("reach_call", '{"capability": "orders.get", "params": "{\\"id\\": 1}"}', '{"status":"shipped"}'),
    ],
)
def test_whatever_a_model_writes_gets_an_answer(client, tool, arguments, start):
    assert Toolbox(client).call(tool, arguments).text.startswith(start)


def test_a_turn_cut_off_inside_a_call_runs_nothing(client):
    call = {"type": "tool_use", "id": "1", "name": "orders_refund", "input": {"order": "cut"}}
    with pytest.raises(ValueError, match="max_tokens"):
        MessagesTools(client).dispatch({"content": [call], "stop_reason": "max_tokens"})


async def test_a_listing_waits_for_a_change(stack, sidecar):
    async with AsyncClient(sidecar.address) as client:
        before = await client.capabilities()
        assert [each.capability for each in before.capabilities] == ["orders.get", "orders.list", "orders.refund"]
        counted = await client.capabilities(at_most=2)
        assert (counted.count, counted.capabilities, counted.groups) == (3, (), ("orders",))
        waiting = asyncio.create_task(client.capabilities(changed_from=before.revision))
        entry = {
            "kind": "query",
            "connector": "shop",
            "description": "More.",
            "request": {"method": "GET", "path": "/"},
        }
        await asyncio.to_thread(stack.apply, {"capabilities": {"orders.more": entry}}, "extra")
        assert (await waiting).count == 4
        stack.apply({}, "extra")


async def test_a_sidecar_that_is_gone_is_an_error_and_not_an_empty_list(stack, monkeypatch):
    monkeypatch.setattr("agent_reach.sdk.discovery.CONNECT_TIMEOUT", 0.05)
    async with AsyncClient(f"unix:{stack.folder}/nobody") as client:
        with pytest.raises(ReachError, match="No sidecar answers"):
            await Toolbox(client).atools()
        assert (await Toolbox(client).acall("orders_get", {"id": 1})).text.startswith("UNAVAILABLE")


def test_the_sdk_loads_no_adapter():
    code = "import sys, agent_reach; print([m for m in sys.modules if m.startswith(('agent_reach.adapters', 'mcp'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
