"""Confirmation by the end user. In each host, Ada confirms her refund and Bob declines his."""

import asyncio
import html
import json
import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import mcp
import pytest
import yaml
from mcp_types import ElicitResult

from agent_reach.adapters.openai import ChatTools
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import approvals_pb2 as pb
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from tests.support.accounts import Browser, PortalStack, Provider, catalog_of
from tests.support.scripted_model import ScriptedModel
from tests.support.shop import start_with_mcp

CAPABILITIES = """
refund: &refund
  kind: action
  connector: shop
  description: Refund an order.
  input: {type: object, properties: {order: {type: string}, amount: {type: number}, note: {type: string}}}
  request: {method: POST, path: "/refunds/{order}"}
  approval: {by: user, reason: It cannot be undone.}
large: {<<: *refund, approval: true}
twice:
  kind: action
  description: Refund two orders.
  input: {type: object, properties: {order: {type: string}}}
  steps:
    - {id: first, capability: refund, params: {order: "{order}-1"}}
    - {id: second, capability: refund, params: {order: "{order}-2"}, needs: [first]}
"""
SCRIPT = 'for n in (1, 2):\n    await call("refund", {"order": "%s-" + str(n)})\n"both"'


@pytest.fixture(scope="module")
def provider(upstream):
    return Provider(upstream)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, provider):
    catalog = catalog_of(provider, git=provider.credential())
    catalog["connectors"]["shop"] = {"http": {"base_url": provider.url}}
    catalog["capabilities"] |= yaml.safe_load(CAPABILITIES)
    catalog["agents"]["support"]["allow"] = [
        {"capability": "*", "actions": True},
        {"capability": "reach.run", "actions": True},
        {"capability": "large", "actions": True, "approval": {"by": "user", "when": {"params.amount > `0`": True}}},
    ]
    with PortalStack(tmp_path_factory.mktemp("stack")) as stack:
        stack.apply(catalog)
        yield stack


@pytest.fixture(scope="module")
def sidecar(stack):
    return start_with_mcp(stack, "support")


@pytest.fixture(scope="module")
def client(stack, sidecar):
    return stack.client(sidecar)


@pytest.fixture
def person(client, provider, upstream, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")

    def person(name):
        order, token, shown = secrets.token_hex(4), provider.issuer.token(name), []

        def asked(text):
            shown.append(text)
            return name == "ada"

        def renewed():
            return provider.issuer.token(name, jti=secrets.token_hex(4))

        def refunded():
            return [seen.path.removeprefix(f"/refunds/{order}") for seen in upstream.requests(f"/refunds/{order}")]

        run = client.run(order, user_token=token)
        return SimpleNamespace(
            order=order, token=token, renewed=renewed, run=run, asked=asked, shown=shown, refunded=refunded
        )

    return person


def test_the_user_sees_the_whole_call_and_the_audit_says_who_answered(stack, person):
    ada, note = person("ada"), "a\u202eb\U000e0041\norder: 1" + "x" * 20_000 + "end"
    params = {"order": ada.order, "amount": 19.99, "note": note}
    assert ada.run.call("refund", params, confirm=lambda confirmation: ada.asked(confirmation.text)).ok
    spelled = r"a\u202eb\udb40\udc41\norder: 1" + "x" * 20_000 + "end"
    values = f'order: "{ada.order}"\namount: 19.99\nnote: "{spelled}"'
    assert ada.shown == [f"Allow refund? Refund an order.\n\n{values}\n\nIt cannot be undone."]
    details = [record["details"] for record in stack.audit(at_least=3, run_id=ada.order, capability="refund")]
    assert [(d["decision"], d["user"], d["through"]) for d in details if "decision" in d] == [
        ("approved", "ada", "host")
    ]
    assert [d["approved_by"] for d in details if "approved_by" in d] == ["the end user"]
    assert ada.run.call("refund", params).error.code == "APPROVAL_REQUIRED"


def test_nobody_but_the_user_s_own_code_can_answer(stack, client, person):
    ada, bob = person("ada"), person("bob")
    toolbox, params = Toolbox(ada.run), {"order": ada.order}
    approval = toolbox.call("refund", params).outcome.data["approval_id"]
    answer = {"id": approval, "decision": 1, "approve": True}
    assert toolbox.call("reach_approval", answer).failed
    assert toolbox.call("reach_run", {"code": f'await call("reach.approval", {answer})'}).failed
    assert bob.run.run(ada.order).decide(approval, True).data["state"] == "expired"
    assert ada.run.run("another").decide(approval, True).error.code == "NOT_ALLOWED"
    with pytest.raises(grpc.RpcError, match="Only its end user"):
        stack.rpc(ApprovalsStub, "Decide", pb.Decision(id=approval, approve=True))
    with pytest.raises(TypeError, match="True or False"):
        ada.run.call("refund", params, confirm=lambda confirmation: "no")
    assert not [notice for notice in stack.notices() if notice.subject == approval]
    assert toolbox.call("refund", params).outcome.data["approval_id"] == approval
    assert ada.refunded() == []


def test_an_operator_is_asked_after_the_user_who_cannot_answer_for_them(stack, person):
    ada = person("ada")
    run, params = ada.run.run(ada.order, confirm=ada.asked), {"order": ada.order, "amount": 900}
    approval = run.call("large", params).data["approval_id"]
    assert "an operator's" in run.decide(approval, True).error.message
    forged = pb.UserAnswer(id=approval, approve=True)
    assert stack.rpc(ApprovalsStub, "Confirm", forged, stack.token(Role.AGENT, "support")).state == "expired"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Toolbox(run).call, "reach_approval", {"id": approval})
        stack.rpc(ApprovalsStub, "Decide", pb.Decision(id=approval, approve=True))
        assert waiting.result().text.startswith("Approved.")
    assert run.call("large", params).ok
    assert (len(ada.shown), ada.refunded()) == (1, [""])


def test_a_link_opens_only_for_its_user(stack, person):
    ada, bob = person("ada"), person("bob")
    params = {"order": ada.order, "note": "<b>\u200b"}
    url = Toolbox(ada.run).call("refund", params).outcome.data["url"]
    assert Browser("bob").submit(url, answer="confirm", follow_redirects=False).status_code == 303  # to sign in
    for browser in (Browser("bob"), Browser("ada")):
        page = browser.get(url)
        answered = browser.submit(url, answer="confirm")
        assert {page.status_code, answered.status_code} == {200 if browser.headers["x-person"] == "ada" else 403}
        assert ada.refunded() == []
    assert "<b>" not in page.text and r'"<b>\u200b"' in html.unescape(page.text)
    assert ada.run.call("refund", params).ok

    waiting = bob.run.call("twice", {"order": bob.order})
    url, browser = next(word for word in waiting.summary.split() if "/link/" in word), Browser("bob")
    assert f"{bob.order}-1" in browser.get(url).text
    assert "declined" in browser.submit(url, answer="decline").text
    assert "declined" in bob.run.call("reach.wait", {"job": waiting.data["job"]}).text
    assert bob.refunded() == []


def test_without_a_sign_in_there_is_no_link(stack):
    outcome = stack.client("plain").call("refund", {"order": "unasked"}, context={"user": "ada"})
    assert "url" not in outcome.data and "a way to ask them" in outcome.error.suggestion


# Each host makes one tool call for a person, and returns what the model read of it last.


async def callback(who, tool, arguments, sidecar, upstream):
    call = {"id": "call_0", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    (result,) = ChatTools(who.run).dispatch({"tool_calls": [call]}, confirm=lambda asked: who.asked(asked.text))
    return result["content"]


def mcp_host(transport, mode):
    async def host(who, tool, arguments, sidecar, upstream):
        async def elicit(context, params):
            return (
                ElicitResult(action="accept", content={})
                if who.asked(params.message)
                else ElicitResult(action="decline")
            )

        command = ["-m", "agent_reach.cli", "mcp", "--sidecar", sidecar.address]
        stdio = mcp.StdioServerParameters(command=sys.executable, args=command)
        async with mcp.Client(
            stdio if transport == "stdio" else sidecar.mcp_url, mode=mode, elicitation_callback=elicit
        ) as c:
            return (await c.call_tool(tool, arguments, meta={"agent-reach/user-token": who.token})).content[0].text

    host.__name__ = f"mcp_{transport}_{mode}"
    return host


async def langgraph(who, tool, arguments, sidecar, upstream, beside=()):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from agent_reach.adapters.langchain import reach_tools

    graph = StateGraph(MessagesState).add_node("tools", ToolNode(reach_tools(who.run, ask_user=True)))
    graph, config = graph.add_edge(START, "tools").compile(InMemorySaver()), {"configurable": {"thread_id": who.order}}
    calls = [{"name": tool, "args": args, "id": f"call_{n}"} for n, args in enumerate([arguments, *beside])]
    graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, config)
    state = await graph.ainvoke(Command(resume=True), config)
    assert who.refunded() == []  # since a bare True names no question
    while interrupts := state.get("__interrupt__"):
        question = interrupts[0].value
        reply = question["confirm" if who.asked(question["text"]) else "decline"]
        state = graph.invoke(Command(resume={interrupts[0].id: reply}), config)
    return state["messages"][-1].content


async def openai_agents(who, tool, arguments, sidecar, upstream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
    from openai import AsyncOpenAI

    from agent_reach.adapters.openai_agents import confirmations_of, reach_tools

    class Obedient(list):
        """Does what the last result says."""

        def __len__(self):
            outputs = [item["output"] for item in model.requests[-1]["input"] if "output" in item]
            if outputs and "not answered" in outputs[-1]:
                job = re.search(r"workflow-\w+", outputs[-1])
                self.append(("reach_wait", {"job": job[0]}) if job else (tool, arguments))
            return super().__len__()

    model, config = ScriptedModel(upstream, who.order, Obedient([(tool, arguments)])), RunConfig(tracing_disabled=True)
    async with AsyncOpenAI(base_url=model.url, api_key="none") as api:
        tools = reach_tools(who.run, caller=lambda context: {"user_token": who.renewed()}, ask_user=True)
        agent = Agent(name="a", model=OpenAIResponsesModel("scripted", api), tools=tools)
        result = await Runner.run(agent, "Refund it.", run_config=config)
        while result.interruptions:
            state = result.to_state()
            for item in result.interruptions:
                if all(who.asked(confirmation.text) for confirmation in confirmations_of(result, item)):
                    state.approve(item)
                else:
                    state.reject(item, rejection_message="The user declined.")
            answered, result = result, await Runner.run(agent, state, run_config=config)
            if who.refunded():
                with pytest.raises(LookupError, match="not known"):
                    confirmations_of(answered, item)
    return model.requests[-1]["input"][-1]["output"]


async def pydantic_ai(who, tool, arguments, sidecar, upstream):
    from pydantic_ai import (
        Agent,
        DeferredToolRequests,
        DeferredToolResults,
        ModelResponse,
        TextPart,
        ToolCallPart,
        ToolDenied,
    )
    from pydantic_ai.models.function import FunctionModel

    from agent_reach.adapters.pydantic_ai import ReachToolset

    def model(messages, info):
        last = messages[-1].parts[-1]
        return ModelResponse([TextPart(last.content) if len(messages) > 1 else ToolCallPart(tool, arguments)])

    toolset = ReachToolset(who.run, ask_user=True)
    agent = Agent(FunctionModel(model), toolsets=[toolset], output_type=[str, DeferredToolRequests])
    result = await agent.run("Refund it.")
    while isinstance(requests := result.output, DeferredToolRequests):
        approvals = {
            call_id: all(who.asked(each["text"]) for each in asked["confirmations"]) or ToolDenied("The user declined.")
            for call_id, asked in requests.metadata.items()
        }
        answers = DeferredToolResults(approvals=approvals)
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers)
    return result.output


HOSTS = [callback, mcp_host("http", "auto"), mcp_host("http", "legacy"), langgraph, openai_agents, pydantic_ai]
STDIO = [pytest.param(mcp_host("stdio", mode), marks=pytest.mark.long) for mode in ("auto", "legacy")]


@pytest.mark.parametrize("host", [*HOSTS, *STDIO])
async def test_a_refund_is_confirmed_by_its_user_and_declined_by_another(host, person, sidecar, upstream):
    ada, bob = person("ada"), person("bob")
    assert "Done: refund" in await host(ada, "refund", {"order": ada.order, "amount": 19.99}, sidecar, upstream)
    assert "user declined" in await host(bob, "refund", {"order": bob.order, "amount": 19.99}, sidecar, upstream)
    assert (ada.refunded(), bob.refunded()) == ([""], [])
    for who in (ada, bob):
        assert who.shown == [
            f'Allow refund? Refund an order.\n\norder: "{who.order}"\namount: 19.99\n\nIt cannot be undone.'
        ]


@pytest.mark.parametrize("host", [*HOSTS, *STDIO])
@pytest.mark.parametrize("tool", ["reach_run", "twice"])
async def test_each_call_of_a_script_or_a_workflow_is_confirmed_by_itself(host, tool, person, sidecar, upstream):
    ada = person("ada")
    arguments = {"order": ada.order} if tool == "twice" else {"code": SCRIPT % ada.order}
    read = await host(ada, tool, arguments, sidecar, upstream)
    assert [text.split("\n")[2] for text in ada.shown] == [f'order: "{ada.order}-{n}"' for n in (1, 2)], read
    assert ada.refunded() == ["-1", "-2"]
    assert "REQUIRED" not in read and "DEGRADED" not in read


async def test_calls_side_by_side_in_a_graph_are_each_asked_about_once(person, sidecar, upstream):
    ada = person("ada")
    ada.asked = lambda text: ada.shown.append(text) or '-2"' not in text
    first, *others = ({"order": f"{ada.order}-{n}"} for n in range(1, 5))
    await langgraph(ada, "refund", first, sidecar, upstream, others)
    assert (len(ada.shown), sorted(ada.refunded())) == (4, ["-1", "-3", "-4"])


def test_a_script_stops_for_the_steps_of_a_workflow_that_it_calls(person):
    ada = person("ada")
    outcome = ada.run.call("reach.run", {"code": f'await call("twice", order="{ada.order}")\n1'}, confirm=ada.asked)
    assert (outcome.status.name, outcome.data, ada.refunded(), len(ada.shown)) == ("OK", 1, ["-1", "-2"], 2), (
        outcome.text
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_client_opens_the_link_for_consent_and_the_call_goes_on(mode, provider, sidecar):
    user = f"newcomer-{mode}"

    async def elicit(context, params):
        await asyncio.to_thread(Browser(user).connect, params.url)
        return ElicitResult(action="accept")

    async with mcp.Client(sidecar.mcp_url, mode=mode, elicitation_callback=elicit) as client:
        result = await client.call_tool("git_me", {}, meta={"agent-reach/user-token": provider.issuer.token(user)})
    assert f'"user":"{user}"' in result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_dismissed_question_is_not_an_answer(mode, person, sidecar):
    ada = person("ada")

    async def elicit(context, params):
        ada.asked(params.message)
        return ElicitResult(action="cancel")

    async with mcp.Client(sidecar.mcp_url, mode=mode, elicitation_callback=elicit) as client:
        result = await client.call_tool("refund", {"order": ada.order}, meta={"agent-reach/user-token": ada.token})
    assert "have not answered" in result.content[0].text
    assert (len(ada.shown), ada.refunded()) == (1, [])
