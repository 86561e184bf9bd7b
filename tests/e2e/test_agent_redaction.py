"""An agent's `redact`, on each way by which a value reaches it."""

from copy import deepcopy

import pytest
from aiohttp import web

from agent_reach import CallFailed, Provider
from tests.support.events import HOOKS, consume, receiving_stack
from tests.support.providers import reachable, served
from tests.support.upstream import Upstream

ADDRESS, HIDDEN = "ann@example.com", "[redacted]"
USER = {"name": "ann", "email": ADDRESS, "bio": f"Write to {ADDRESS}", "phone": "555-0100"}
SEEN = {"name": "ann", "email": HIDDEN, "bio": f"Write to {HIDDEN}", "phone": HIDDEN}
ALL = [{"capability": "*", "actions": True}, {"capability": "reach.*", "actions": True}]


def query(path, **more):
    return {"kind": "query", "connector": "api", "description": "Read.", "request": {"path": path}, **more}


CATALOG = {
    "capabilities": {
        "user": query("/user", cache={"ttl": "1h"}, result={"redact": {"fields": ["name"]}}),
        "users": query("/many"),
        "missing": query("/missing"),
        "contact": {
            "kind": "query",
            "description": "Rename a field.",
            "steps": [{"id": "all", "capability": "users"}],
            "output": {"number": "{steps.all.0.phone}"},
        },
        "joined": {"kind": "subscription", "connector": "hooks", "description": "A user joined."},
    },
    "agents": {
        "open": {"allow": ALL, "provides": ["open.*"], "writes_to": ["*"]},
        "blind": {"allow": ALL, "provides": ["blind.*"]},
    },
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """`earlier` is a result that `blind` was given, and that was cached, before it had anything hidden."""
    with Upstream() as upstream, receiving_stack(tmp_path_factory.mktemp("redaction")) as stack:
        upstream.on("/user", USER)
        upstream.on("/many", [USER] * 200)
        upstream.on("/missing", lambda _: web.json_response({"message": "Not 555-0100", "user": USER}, status=404))
        catalog = deepcopy(CATALOG) | {"connectors": {"api": {"http": {"base_url": upstream.url}}, "hooks": HOOKS}}
        stack.apply(catalog)
        sidecars = [stack.start_sidecar(name, wait=False) for name in ("open", "blind")]
        stack.open, stack.blind = (stack.client(sidecar.wait_until_ready()) for sidecar in sidecars)
        stack.earlier = stack.blind.call("users")
        assert stack.blind.call("user").data["email"] == ADDRESS
        catalog["agents"]["blind"]["redact"] = {"fields": ["phone"], "patterns": [r"\w+@[\w.]+"]}
        stack.apply(catalog)
        yield stack


def test_results_errors_and_kept_results_are_redacted_for_that_agent_alone(stack):
    blind = stack.blind
    assert [blind.call("user").data for _ in range(2)] == [SEEN | {"name": HIDDEN}] * 2
    assert stack.open.call("user").data == USER | {"name": HIDDEN}
    assert blind.call("reach.fetch", {"ref": blind.call("users").ref, "path": "[199]"}).data == SEEN
    assert blind.call("reach.fetch", {"ref": stack.earlier.ref}).error.code == "NOT_ALLOWED"
    assert blind.call("contact").data == {"number": HIDDEN}
    failed = str(blind.call("missing").message)
    assert HIDDEN in failed and "555" not in failed and ADDRESS not in failed


def test_events_and_messages_are_redacted_but_not_their_end_user(stack):
    stack.hooks.emit("hooks", USER)
    assert consume(stack.blind, "joined", 1, consumer="c")[0].data == SEEN

    assert stack.open.run("r", context={"user": ADDRESS}).peers.notify("blind", USER).ok
    message = consume(stack.blind, "reach.messages", 1, consumer="c")[0].data
    assert (message["payload"], message["context"]) == (SEEN, {"user": ADDRESS})


def test_tasks_and_shared_state_are_redacted_in_both_directions(stack):
    giver, taker = (Provider(sidecar.address) for sidecar in stack.sidecars)
    giver.task("open.user", description="Give.")(lambda: USER)

    @taker.task("blind.echo")
    def echo(user: dict):
        """Say what came."""
        return user

    with served(giver), served(taker):
        reachable(stack.blind, "open.user")
        reachable(stack.open, "blind.echo")
        assert stack.open.call("blind.echo", {"user": USER}).data == SEEN
        run, params = stack.blind.run("shared"), {"terms": {"background": True}}
        assert run.peers.wait(run.call("open.user", params, idempotency_key="k").data["job"]).data == SEEN
        assert run.call("open.user", params, idempotency_key="k").data == SEEN

    run.state.put("user", USER, 0)
    assert run.state.get("user").value == SEEN
    with pytest.raises(CallFailed, match="would replace what is hidden"):
        run.state.update("user", lambda user: user | {"name": "bob"})
