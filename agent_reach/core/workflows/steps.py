"""Which steps come before which, and the parameters of steps and undos.


A value that an earlier call should have given is never just left out, because a request without it could mean more.
"""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from agent_reach.catalog.multistep import Step, UndoSpec
from agent_reach.common.exact_json import Json, JsonObject, encode
from agent_reach.common.failure import Code, Failure
from agent_reach.core.workflows.records import Compensation
from agent_reach.templates import ABSENT, Placeholder, Scope, compile_value, placeholders_in

MAX_UNDO_BYTES = 2**16


def ancestors_of(steps: Sequence[Step]) -> dict[str, set[str]]:
    """For each step, all that it waits for, directly or not. Raises `graphlib.CycleError`."""
    ids = [step.id for step in steps]
    needs = {step.id: ids[:position] if step.needs is None else step.needs for position, step in enumerate(steps)}
    ancestors: dict[str, set[str]] = {}
    for name in TopologicalSorter(needs).static_order():
        ancestors[name] = set(needs[name]).union(*(ancestors[need] for need in needs[name]))
    return ancestors


def step_read_by(placeholder: Placeholder) -> str | None:
    return [*placeholder.name.split("."), ""][1] if placeholder.root == "steps" else None


def items_of(step: Step, facts: JsonObject) -> list[Json] | None:
    """One item for each call that the step makes, or None if it is skipped. Raises `Failure`."""
    if step.when and not step.when.holds(facts):
        return None
    if step.for_each is None:
        return [ABSENT]
    try:
        items = step.for_each.search(facts)
    except ValueError:
        items = None
    if not isinstance(items, list):
        raise Failure(Code.SCHEMA_UNSAFE, f"{step.for_each} is not a list.", "Tell the operator.")
    if len(items) > step.max_items:
        message = f"{step.for_each} has {len(items):,} items, and this step takes at most {step.max_items}."
        raise Failure(Code.TOO_LARGE, message, "Ask for less, or tell the operator.")
    return items


def params_of(step: Step, scope: Scope, results: Mapping[str, Json], item: Json) -> JsonObject:
    """`results` lacks the steps that were skipped. Raises `Failure`."""
    scope = {**scope, "steps": results} | ({"item": item} if step.for_each else {})
    for placeholder in placeholders_in(step.params):
        is_due = step_read_by(placeholder) in results or (step.for_each and placeholder.root == "item")
        if is_due and placeholder.look_up(scope) is ABSENT:
            message = f"It needs {placeholder.name}, and there is no such value."
            raise Failure(Code.SCHEMA_UNSAFE, message, "Do not repeat the call unchanged.")
    return dict(compile_value(step.params)(scope))


def compensation_of(compensation_id: str, capability: str, undo: UndoSpec, scope: Scope, result: Json) -> Compensation:
    compensation, scope = Compensation(compensation_id, capability, undo=undo.capability), {**scope, "result": result}
    try:
        for placeholder in placeholders_in(undo.params):
            if placeholder.root == "result" and placeholder.look_up(scope) in (ABSENT, None):
                compensation.obstacle = f"Its undo needs {placeholder.name}, and there is no such value."
                return compensation
        params = compile_value(undo.params)(scope)
    except Failure as failure:
        compensation.obstacle = f"Its undo cannot be made. {failure.message}"
        return compensation
    if len(encode(params)) > MAX_UNDO_BYTES:
        compensation.obstacle = f"The parameters of its undo are over {MAX_UNDO_BYTES:,} bytes."
    else:
        compensation.params = params
    return compensation
