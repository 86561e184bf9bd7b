"""Messages, shared state and tasks."""


def message(before):
    before.sdk("peers.notify", "analyst", {"draft": "草稿"}, task="q3")
    after = yield
    envelope = after.consume("reach.messages", {}, agent="analyst")[0]["data"]
    assert (envelope["from"], envelope["task"], envelope["payload"]) == ("support", "q3", {"draft": "草稿"})


def requests_and_responses(before):
    def ask(question):
        handle = before.handle("reach.send", {"kind": "request", "to": "analyst", "payload": question})
        return handle, before.consume("reach.messages", {}, agent="analyst")[0]["data"]

    (answered, first), (unanswered, second) = ask("Which region?"), ask("Which year?")
    before.sdk("peers.respond", first, "North", agent="analyst")
    after = yield
    after.sdk("peers.respond", second, 2026, agent="analyst")
    assert [after.sdk("peers.wait", handle).data["payload"] for handle in (answered, unanswered)] == ["North", 2026]


def shared_state(before):
    before.sdk("state.put", "outline", ["引言"], 0)
    after = yield
    assert after.sdk("state.get", "outline") == [["引言"], 1]
    assert after.call("reach.state.put", {"key": "outline", "value": [], "version": 0}).code == "VERSION_CONFLICT"
    assert after.sdk("state.put", "outline", [], 1) == 2


def finished_and_offered_tasks(before):
    with before.providing():
        begun = before.sdk("peers.hand_off", "analyst.sum", {"numbers": [1, 2]}, goal="Add up", background=True)
        result = before.sdk("peers.wait", begun.data["job"]).data
        offer = before.sdk("peers.hand_off", "analyst.sum", {"numbers": [3, 4]}, goal="Guess")
    assert result["sum"] == 3 and offer.code == "CONFIRMATION_REQUIRED"
    after = yield
    assert after.sdk("peers.wait", begun.data["job"]).data == result
    with after.providing():
        terms = {"goal": "Guess", "confirm": offer.data["confirm"]}
        assert after.data("analyst.sum", {"numbers": [3, 4], "terms": terms})["sum"] == 7


def running_tasks(before):
    def begin(capability, params):
        return before.sdk("peers.hand_off", capability, params, goal="Brief", background=True).data["job"]

    before.provide(stalls=True)
    idempotent, other = begin("analyst.study", {"topic": "sales"}), begin("analyst.publish", {"title": "Sales"})
    # By this refusal, the sidecar has also said that the first handle was heard.
    repeat = before.sdk("peers.hand_off", "analyst.publish", {"title": "Sales"}, goal="Brief", background=True)
    assert repeat.code == "IN_PROGRESS"
    after = yield
    with after.providing():
        assert after.sdk("peers.wait", idempotent).data == "Brief: sales"
        assert after.sdk("peers.wait", other).code == "OUTCOME_UNKNOWN"
        again = after.sdk("peers.hand_off", "analyst.publish", {"title": "Sales"}, goal="Brief", background=True)
        assert again.code == "OUTCOME_UNKNOWN"
