import inspect

import pytest

from agent_reach import AsyncClient, CallFailed, Client, Error, ReachError, Status
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.testing import FakeAsyncClient, FakeCall, FakeClient, FakeResult

# Each method of the real clients, with arguments for it. A new one must be added here, and so be tried on the fakes.
USES = {
    "run": ["chat-1"],
    "call": ["tickets.get", {"id": 1}],
    "fetch": ["ref"],
    "decide": ["a1", True],
    "resolve": ["read a ticket"],
    "capabilities": [],
    "dry_run": [[("tickets.get", {"id": 1})]],
    "subscribe": ["tickets.changed"],
    "subscription": ["tickets.changed", None, {}],
    "close": [],
}
BY_ID = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


def prepared(client):
    client.sidecar.on("tickets.get", lambda call: call.params, description="Read a ticket.", input_schema=BY_ID)
    client.sidecar.on("tickets.create", Error("RATE_LIMITED", "Slow down.", retry_after=2), {"id": 9}, kind="action")
    client.sidecar.emit("tickets.changed", {"id": 1}, {"id": 2})
    return client


@pytest.fixture
def client():
    return prepared(FakeClient())


@pytest.mark.parametrize(("real", "fake"), [(Client, FakeClient), (AsyncClient, FakeAsyncClient)])
async def test_a_fake_has_each_method_of_the_real_client_and_none_needs_a_network(real, fake):
    for name, method in inspect.getmembers(real, inspect.isfunction):
        if name.startswith("_"):
            continue
        assert inspect.signature(getattr(fake, name)) == inspect.signature(method)
        assert inspect.iscoroutinefunction(getattr(fake, name)) == inspect.iscoroutinefunction(method)
        result = getattr(prepared(fake()), name)(*USES[name])
        if inspect.isawaitable(result):
            await result
        elif inspect.isgenerator(result):
            assert len(list(result)) == 2
        elif inspect.isasyncgen(result):
            assert len([event async for event in result]) == 2


def test_calls_are_remembered_with_their_runs_options(client):
    assert client.run("chat-1", context={"user": "7"}).call("tickets.get", '{"id": 3}').data == {"id": 3}
    assert client.sidecar.calls == [FakeCall("tickets.get", {"id": 3}, "chat-1", {"user": "7"})]


def test_answers_come_in_turn_and_the_last_stays(client):
    first, *later = [client.call("tickets.create", {"subject": "Hi"}) for _ in range(3)]

    assert (first.status, first.error.retry_after) == (Status.DENIED, 2)
    assert [outcome.data for outcome in later] == [{"id": 9}, {"id": 9}]
    with pytest.raises(CallFailed, match="Slow down"):
        first.unwrap()


def test_an_approval_is_played_with_its_id_and_the_users_token(client):
    client.sidecar.on("refund", Error("APPROVAL_REQUIRED", "Wait.", data={"approval_id": "a1"}), 1, kind="action")
    client.sidecar.on("reach.approval", lambda call: {"state": "approved" if call.params["id"] == "a1" else "expired"})

    held = client.call("refund", user_token="token")
    assert held.status is Status.DENIED and held.error.data == held.data
    assert client.call("reach.approval", {"id": held.data["approval_id"]}).data == {"state": "approved"}
    assert client.call("refund").ok
    assert [call.user_token for call in client.sidecar.calls] == ["token", "", ""]


def test_a_result_can_be_degraded_replayed_or_truncated(client):
    client.sidecar.on("export", FakeResult({"job": "j"}, degraded=True, replayed=True), FakeResult([1], ref="r"))
    client.sidecar.on("reach.fetch", [2])

    job, part = client.call("export"), client.call("export")
    assert (job.status, job.replayed, job.data) == (Status.DEGRADED, True, {"job": "j"})
    assert part.truncated and client.fetch(part.ref).data == [2]


def test_a_model_is_offered_scripts_beside_find_and_call(client):
    for number in range(40):
        client.sidecar.on(f"other.{number}", None)
    client.sidecar.on("reach.run", Error("SCRIPT_ERROR", "Line 2.", data={"actions": []}), kind="action")
    client.sidecar.on("reach.fetch", None)
    toolbox = Toolbox(client)

    assert [tool.name for tool in toolbox.tools()] == ["reach_find", "reach_call", "reach_run", "reach_fetch"]
    assert toolbox.call("reach_run", {"code": "1"}).text == 'SCRIPT_ERROR: Line 2.\n{"actions":[]}'


def test_unknown_names_and_bad_parameters_are_refused(client):
    calls = [("tickets.delete", {}), ("tickets.get", {"id": "first"})]
    codes = ["NOT_ALLOWED", "INVALID_PARAMS"]

    assert [client.call(*call).error.code for call in calls] == codes
    assert [verdict["error"]["code"] for verdict in client.dry_run(calls).data["calls"]] == codes
    with pytest.raises(ReachError, match="NOT_ALLOWED"):
        next(client.subscribe("tickets.deleted"))


def test_resolve_and_the_adapters_see_what_was_declared(client):
    toolbox = Toolbox(client)

    assert client.resolve("read the ticket").names == ["tickets.get"]
    assert {tool.name: tool.read_only for tool in toolbox.tools()} == {"tickets_get": True, "tickets_create": False}
    assert toolbox.call("tickets_get", {"id": 4}).text == '{"id":4}'


def test_an_event_comes_again_until_it_is_handled_or_has_failed_five_times(client):
    for _ in client.subscribe("tickets.changed"):
        break
    seen = []
    for event in client.subscribe("tickets.changed"):
        seen.append(event.data["id"])
        if event.data["id"] == 2:
            event.fail()

    assert seen == [1, 2, 2, 2, 2, 2]
    assert not list(client.subscribe("tickets.changed"))
    assert len(list(client.subscribe("tickets.changed", consumer="another"))) == 2


def test_a_fake_has_the_user_confirm_each_call(client):
    client.sidecar.on("orders.refund", {"id": 7}, kind="action", confirm="It cannot be undone.")
    assert client.call("orders.refund", {"order": 1}, confirm=lambda asked: asked.params == {"order": 1}).ok
    assert client.call("orders.refund", {"order": 1}, confirm=lambda asked: False).error.code == "NOT_ALLOWED"
    (open_question,) = client.call("orders.refund", confirm=lambda asked: None).confirmations
    assert open_question.reason == "It cannot be undone."
    client.decide(open_question.id, True)
    assert client.call("orders.refund").data == {"id": 7}
