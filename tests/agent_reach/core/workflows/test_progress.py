import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.catalog.multistep import Step, UndoSpec
from agent_reach.catalog.spec import parse
from agent_reach.core.workflows.outcome import failure_of, output_of, report_of
from agent_reach.core.workflows.progress import Progress
from agent_reach.core.workflows.records import (
    Compensation,
    Ended,
    Fault,
    Head,
    Retried,
    decode_event,
    decode_head,
    encode,
)
from agent_reach.core.workflows.steps import compensation_of

TAKEN = [{"code": "TAKEN", "back_to": "find", "times": 2}]


class Play:
    """Ends a workflow's tasks as a test says."""

    def __init__(self, steps, **params):
        steps = [{"id": name, "capability": name, **options} for name, options in steps.items()]
        self.head = Head("nonce", "flow", 0, params=params, steps=parse(tuple[Step, ...], steps))
        self.progress, self.events = Progress(self.head), []

    @property
    def running(self):
        return {task.capability: task.params for task in self.progress.running.values()}

    def end(self, capability, result=None, *, code=None, **compensation):
        [task] = [task for task in self.progress.running.values() if task.capability == capability]
        compensations = [Compensation(task.name, capability, **compensation)] if compensation else []
        self.events.append(Ended(task.name, 1, result, fault=code and Fault(code, "No."), compensations=compensations))
        self.progress.apply(self.events[-1])
        return self


def test_a_step_with_no_needs_waits_for_every_step_above_it():
    play = Play({"a": {}, "b": {"needs": []}, "c": {"params": {"n": "{steps.a}"}}})
    assert play.running.keys() == {"a", "b"}
    assert play.end("a", 7).running.keys() == {"b"}
    assert play.end("b").running == {"c": {"n": 7}}
    assert output_of(play.end("c", "{steps.a}").progress) == {"a": 7, "b": None, "c": "{steps.a}"}


def test_a_skipped_step_lets_the_next_run_without_its_value():
    play = Play({"a": {"when": {"params.loud": True}}, "b": {"params": {"n": "{steps.a.n}"}}})
    assert play.running == {"b": {}}


def test_a_value_that_a_step_did_not_give_is_never_left_out():
    play = Play({"a": {}, "delete": {"params": {"filter": "{steps.a.id}"}}}).end("a", {}, undo="un-a")
    assert play.running == {"un-a": {}}
    assert "needs steps.a.id" in failure_of(play.end("un-a").progress).message
    assert (
        "result.id"
        in compensation_of("", "a", UndoSpec("delete", {"filter": "{result.id}"}), {}, {"id": None}).obstacle
    )


def test_items_run_in_turn_and_their_results_make_a_list():
    play = Play({"a": {"for_each": "params.all", "params": {"n": "{item}"}}}, all=[1, 2])
    assert play.running == {"a": {"n": 1}}
    assert play.end("a", "one").running == {"a": {"n": 2}}
    assert output_of(play.end("a", "two").progress) == {"a": ["one", "two"]}


@pytest.mark.parametrize(
    ("items", "code"), [([1, 2, 3], "TOO_LARGE"), (None, "SCHEMA_UNSAFE"), ("ab", "SCHEMA_UNSAFE")]
)
def test_a_list_that_is_too_long_or_no_list_runs_no_item(items, code):
    play = Play({"a": {"for_each": "params.all", "max_items": 2}}, all=items)
    assert (play.running, failure_of(play.progress).code) == ({}, code)


def test_nothing_is_undone_until_the_steps_that_are_running_have_ended():
    play = Play({"a": {}, "b": {"needs": ["a"]}, "c": {"needs": ["a"]}, "d": {"needs": ["c"]}}).end("a", undo="un-a")
    assert play.end("b", code="NO").running.keys() == {"c"}
    assert play.end("c", undo="un-c").running.keys() == {"un-c"}
    assert play.end("un-c").end("un-a").progress.state == "rolled_back"


def test_going_back_undoes_only_what_follows_and_is_bounded():
    play = Play({"first": {}, "find": {}, "hold": {}, "book": {"on_error": TAKEN}}).end("first", undo="un-first")
    for _ in range(3):
        play.end("find").end("hold", undo="release").end("book", code="TAKEN").end("release")
    assert failure_of(play.end("un-first").progress).code == "TAKEN"
    assert len({event.task for event in play.events}) == len(play.events)


@pytest.mark.parametrize("compensation", [{"undo": ""}, {"unknown": True}])
def test_it_never_goes_back_over_what_cannot_be_undone(compensation):
    play = Play({"find": {}, "mail": {}, "book": {"on_error": TAKEN}})
    assert not play.end("find").end("mail", **compensation).end("book", code="TAKEN").running


def test_an_undo_that_fails_on_the_way_back_ends_the_workflow_and_can_be_retried():
    play = Play({"find": {}, "hold": {}, "book": {"on_error": TAKEN}})
    play.end("find").end("hold", undo="release").end("book", code="TAKEN").end("release", code="DOWN")
    assert (play.progress.state, len(report_of(play.progress)["not_undone"])) == ("flagged", 1)
    play.progress.apply(Retried(2))
    assert play.end("release").progress.state == "rolled_back"


@pytest.mark.parametrize(
    ("compensation", "applied", "running", "state"),
    [
        ({"undo": "release"}, True, {"release"}, "running"),
        ({"undo": "release"}, False, set(), "failed"),
        ({"undo": "release", "obstacle": "Its undo needs result.id."}, True, set(), "flagged"),
        ({}, True, set(), "rolled_back"),
    ],
)
def test_a_settled_step_is_undone_only_if_it_happened_and_can_be(compensation, applied, running, state):
    play = Play({"hold": {}}).end("hold", code="OUTCOME_UNKNOWN", unknown=True, attempt="lost", **compensation)
    play.progress.apply(Retried(2, {"another": True}))
    assert (play.progress.state, len(report_of(play.progress)["unknown"])) == ("flagged", 1)

    play.progress.apply(Retried(3, {"lost": applied}))

    assert (play.running.keys(), play.progress.state, report_of(play.progress)["unknown"]) == (running, state, [])


@pytest.mark.parametrize(("settled", "in_doubt"), [({}, [True]), ({"lost": False}, [False]), ({"lost": True}, [])])
def test_a_lost_undo_stays_in_doubt_until_it_is_settled(settled, in_doubt):
    play = Play({"hold": {}, "book": {}}).end("hold", undo="release").end("book", code="NO")
    play.end("release", code="OUTCOME_UNKNOWN", unknown=True, attempt="lost")

    play.progress.apply(Retried(2, settled))

    assert [task.in_doubt for task in play.progress.running.values()] == in_doubt
    assert len(report_of(play.progress)["undone"]) == (not in_doubt)


@given(st.data())
def test_the_journal_gives_a_successor_the_same_tasks_and_every_compensation_is_accounted_for(data):
    book = {"needs": ["hold"], "on_error": TAKEN}
    play = Play({"find": {}, "hold": {}, "each": {"needs": [], "for_each": "`[1, 2]`"}, "book": book, "mail": {}})
    endings = [{"undo": "undo"}] * 4 + [{"undo": ""}, {"code": "TAKEN"}, {"code": "NO", "unknown": True}]
    while play.running:
        play.end(data.draw(st.sampled_from(sorted(play.running))), **data.draw(st.sampled_from(endings)))
        successor = Progress(decode_head(encode(play.head)), [decode_event(encode(event)) for event in play.events])
        assert successor.running == play.progress.running

    progress = play.progress
    done = [
        compensation.id
        for event in play.events
        if not event.task.startswith("undo")
        for compensation in event.compensations
    ]
    assert sorted(
        compensation.id for compensation in [*progress.compensations, *progress.undone, *progress.left]
    ) == sorted(set(done))
    assert bool(progress.compensations) <= (progress.state == "finished")
