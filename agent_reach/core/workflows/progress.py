"""Decides what runs next and what is undone.

- The same head and events always give the same tasks under the same names. So a task needs no record of its start, and
  a sidecar that takes over knows every call that the last one can have made.
- Nothing is undone while a step is running, and undos run one at a time, last first.
- A step runs again only once all that it and its followers did has been undone.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach.catalog.multistep import Step
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.core.workflows.records import Compensation, Ended, Event, Fault, Head, Retried, State
from agent_reach.core.workflows.steps import ancestors_of, items_of, params_of
from agent_reach.templates import scope_of


class Task(NamedTuple):
    """One call to make. No other, in any workflow, has its name."""

    name: str
    capability: str
    params: JsonObject
    since: float  # the time before which the call cannot have been sent
    step: str = ""
    again: bool = False  # the workflow has gone back, so what was true before may not be
    undoes: Compensation | None = None
    in_doubt: bool = False  # an earlier call for this undo may have taken effect


class Progress:
    def __init__(self, head: Head, events: Iterable[Event] = ()) -> None:
        self.head = head
        self.running: dict[str, Task] = {}  # empty once the workflow is over
        self.results: dict[str, Json] = {}  # of the steps that are done
        self.degraded: set[str] = set()
        self.one_page: set[str] = set()
        self.replayed: set[str] = set()
        self.failed: tuple[str, Fault] | None = None  # the step, and how
        self.cost = 0
        self.secrets: set[str] = set()  # of the steps' results

        self.compensations = list(head.compensations)  # for the actions that still stand, oldest first
        self.undone: list[Compensation] = []
        self.left: list[Compensation] = []  # the actions that a rollback has passed without undoing them
        self._failed_undos: dict[str, Task] = {}  # by the id of the compensation, which is in `left`

        self._steps = {step.id: step for step in head.steps}
        self._ancestors = ancestors_of(head.steps)
        self._scope = scope_of(head.params, head.context)
        self._settled: set[str] = set()  # done or skipped
        self._begun: dict[str, tuple[list[Json], list[Json]]] = {}  # a step's items, and its results so far
        self._redo: set[str] = set()
        self._round = 0
        self._returns = Counter[tuple[str, str]]()
        self._doubts: dict[str, float] = {}  # since when each undo that is being retried may have been sent
        self._now = head.time
        self._advance()
        for event in events:
            self.apply(event)

    @property
    def state(self) -> State:
        if self.running:
            return "running"
        # A rollback is not to blame for an action whose outcome was unknown before it.
        if any(compensation.undo or (compensation.unknown and self.head.steps) for compensation in self.left):
            return "flagged"
        if self._is_rolling_back:
            return "rolled_back" if self.undone or self.left else "failed"
        return "finished"

    @property
    def _is_rolling_back(self) -> bool:
        return self.failed is not None or not self.head.steps

    def apply(self, event: Event) -> None:
        self._now = event.time
        if isinstance(event, Retried):
            self.settle(event.settled)
            self._retry()
        else:
            task = self.running.pop(event.task)
            self.cost += event.cost
            self.secrets.update(event.secrets)
            if task.undoes:
                self._undo_ended(task, task.undoes, event)
            else:
                self._step_ended(self._steps[task.step], event)
        self._advance()

    def unknown_attempts(self) -> dict[str, str]:
        """The attempts whose outcome is unknown, each with words for what it was."""
        steps = {each.attempt: each.capability for each in self.left if each.attempt}
        return steps | {each.undo_attempt: f"The undo of {each.capability}" for each in self.left if each.undo_attempt}

    def settle(self, applied: Mapping[str, bool]) -> None:
        """Takes in whether unknown attempts took effect. Nothing starts."""
        left, self.left = self.left, []
        for compensation in left:
            known = replace(compensation, unknown=False, attempt="", undo_attempt="")
            match applied.get(compensation.attempt), applied.get(compensation.undo_attempt):
                case None, None:
                    self.left.append(compensation)
                case True, _:
                    self.left.append(known)
                case _, True:
                    self.undone.append(replace(known, obstacle=""))
                case _, False:
                    self.left.append(replace(known, obstacle="Its undo was sent, and did not happen."))

    def _step_ended(self, step: Step, event: Ended) -> None:
        self.compensations += [replace(compensation, step=step.id) for compensation in event.compensations]
        if event.fault is None:
            self._begun[step.id][1].append(event.result)
            if event.degraded:
                self.degraded.add(step.id)
            if event.one_page:
                self.one_page.add(step.id)
            if event.replayed:
                self.replayed.add(step.id)
            return
        rule = next((rule for rule in step.on_error if rule.code == event.fault.code), None)
        if rule and self._returns[step.id, rule.code] < rule.times:
            self._returns[step.id, rule.code] += 1
            self._redo |= {rule.back_to} | {name for name, after in self._ancestors.items() if rule.back_to in after}
            self._went_back_for = step.id, event.fault
        else:
            self.failed = self.failed or (step.id, event.fault)

    def _undo_ended(self, task: Task, compensation: Compensation, event: Ended) -> None:
        if event.fault is None:
            self.undone.append(replace(compensation, undo_attempt=""))
            return
        unknown = any(each.unknown for each in event.compensations)
        attempt = next((each.attempt for each in event.compensations if each.attempt), compensation.undo_attempt)
        self._failed_undos[compensation.id] = task
        obstacle = f"Its undo got {event.fault.code}: {event.fault.message}"
        self.left.append(
            replace(compensation, obstacle=obstacle, unknown=unknown, undo_attempt=attempt if unknown else "")
        )
        if not self._is_rolling_back:
            self.failed = self._went_back_for

    def _retry(self) -> None:
        failed, self._failed_undos = self._failed_undos, {}
        again = [each for each in self.left if each.id in failed or _is_reversible(each)]
        self._doubts = {failed[each.id].name: failed[each.id].since for each in again if each.unknown}
        self.compensations += [replace(each, obstacle="", unknown=False) for each in reversed(again)]
        self.left = [each for each in self.left if each not in again]

    def _advance(self) -> None:
        if self._redo and not self._is_rolling_back and not self.running:
            self._go_back()
        while not (self._redo or self._is_rolling_back) and self._go_on():
            pass
        while self._is_rolling_back and self.compensations and not self.running:
            compensation = self.compensations.pop()
            if _is_reversible(compensation):
                self._undo(compensation)
            else:
                self.left.append(compensation)

    def _go_back(self) -> None:
        compensations = [compensation for compensation in self.compensations if compensation.step in self._redo]
        if not all(map(_is_reversible, compensations)):
            self.failed = self._went_back_for
        elif compensations:
            self.compensations.remove(compensations[-1])
            self._undo(compensations[-1])
        else:
            for name in self._redo:
                self.results.pop(name, None)
                self._begun.pop(name, None)
            self._settled -= self._redo
            self.degraded -= self._redo
            self.one_page -= self._redo
            self.replayed -= self._redo
            self._redo, self._round = set(), self._round + 1

    def _undo(self, compensation: Compensation) -> None:
        name = f"undo {compensation.id}"
        since, in_doubt = self._doubts.get(name, self._now), name in self._doubts
        self.running[name] = Task(
            name, compensation.undo, compensation.params, since, undoes=compensation, in_doubt=in_doubt
        )

    def _go_on(self) -> bool:
        """Moves one step that is free to move. False if there is none."""
        busy = {task.step for task in self.running.values()} | self._settled
        for step in self._steps.values():
            if step.id not in busy and self._ancestors[step.id] <= self._settled:
                try:
                    self._move(step)
                except Failure as failure:
                    self.failed = step.id, fault_of(failure)
                return True
        return False

    def _move(self, step: Step) -> None:
        if step.id not in self._begun:
            items = items_of(step, {"params": self.head.params, "context": self.head.context, "steps": self.results})
            if items is None:
                self._settled.add(step.id)
                return
            self._begun[step.id] = items, []
        items, results = self._begun[step.id]
        if len(results) == len(items):
            self.results[step.id] = results if step.for_each else results[0]
            self._settled.add(step.id)
        else:
            name = f"{self.head.nonce} {step.id} {self._round} {len(results)}"
            params = params_of(step, self._scope, self.results, items[len(results)])
            self.running[name] = Task(name, step.capability, params, self._now, step.id, again=self._round > 0)


def fault_of(failure: Failure) -> Fault:
    message, suggestion = failure.message[:500], failure.suggestion[:500]
    data = failure.data if failure.code == Code.AUTHORIZATION_REQUIRED and isinstance(failure.data, dict) else {}
    consent = {key: data[key] for key in ("url", "job", "expires") if key in data}
    return Fault(str(failure.code), message, suggestion, failure.retryable, failure.retry_after, consent)


def _is_reversible(compensation: Compensation) -> bool:
    return bool(compensation.undo) and not (compensation.obstacle or compensation.unknown)
