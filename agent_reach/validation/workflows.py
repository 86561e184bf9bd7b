"""Finds undos and workflows that cannot work."""

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from agent_reach.catalog.expressions import Condition, paths_in
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.multistep import MAX_STEPS, Step, UndoSpec
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code
from agent_reach.common.problems import Place, Problem, suggest
from agent_reach.core.workflows.steps import ancestors_of, step_read_by
from agent_reach.templates import placeholders_in
from agent_reach.validation.references import check_call, check_condition, check_placeholders

_FOR_STEPS = (
    *("connector", "request", "response", "mapping", "retry", "max_concurrent", "job", "fallback"),
    *("idempotent", "idempotency_header", "verify", "undo"),
)
_PLAIN = Capability(kind="action", description="")


def check_workflows(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        if capability.steps:
            yield from _check_workflow(catalog, capability, ("capabilities", name))
        elif capability.undo:
            yield from _check_undo(catalog, capability, capability.undo, ("capabilities", name, "undo"))
    yield from _check_nesting(catalog)


def _check_undo(catalog: Catalog, capability: Capability, undo: UndoSpec, place: Place) -> Iterator[Problem]:
    if not capability.is_action:
        yield Problem(place, "Only an action can be undone. Remove it.")
    if capability.batch:
        yield Problem(place, "A batch can succeed in part, and 'undo' would reverse all of it. Use a 'for_each' step.")
    if capability.idempotency_key:
        message = "After an undo, 'idempotency_key' would still answer that the action is done. Remove one."
        yield Problem(place, message)
    yield from check_call(catalog, undo.capability, "action", undo.params, place)
    yield from _check_reads(capability, undo.params, {"result"}, (*place, "params"))


def _check_workflow(catalog: Catalog, workflow: Capability, place: Place) -> Iterator[Problem]:
    if workflow.kind == "subscription":
        yield Problem((*place, "steps"), "A subscription has no steps. Remove them.")
    for option in _FOR_STEPS:
        if getattr(workflow, option) != getattr(_PLAIN, option):
            yield Problem((*place, option), f"A workflow takes no {option!r}. Give it to a capability that it calls.")
    for name in ("steps", "item") if any(step.for_each for step in workflow.steps) else ("steps",):
        if name in workflow.parameters:
            yield Problem((*place, "input"), f"In this workflow {{{name}}} is not the parameter. Rename the parameter.")
    if problems := list(_check_ids(workflow.steps, (*place, "steps"))):
        yield from problems
        return
    try:
        ancestors = ancestors_of(workflow.steps)
    except CycleError as cycle:
        message = f"These steps wait for each other: {' -> '.join(cycle.args[1])}."
        yield Problem((*place, "steps"), f"{message} A step with no 'needs' waits for every step above it.")
        return
    for position, step in enumerate(workflow.steps):
        yield from _check_step(catalog, workflow, step, ancestors[step.id], (*place, "steps", position))
    yield from _check_reads(workflow, workflow.output, {"steps"}, (*place, "output"))
    yield from _check_earlier(_steps_in(workflow.output), ancestors, (*place, "output"))
    if workflow.output and workflow.output.get("type") == "object" and not any(placeholders_in(workflow.output)):
        message = (
            "A workflow's 'output' is not a schema. Build the result with it, such as {id: \"{steps.ticket.id}\"}."
        )
        yield Problem((*place, "output"), message)


def _check_ids(steps: tuple[Step, ...], place: Place) -> Iterator[Problem]:
    ids = [step.id for step in steps]
    if len(ids) > MAX_STEPS:
        yield Problem(place, f"A workflow has at most {MAX_STEPS} steps. Split it.")
        return
    for position, step in enumerate(steps):
        if step.id in ids[:position]:
            yield Problem((*place, position, "id"), f"Another step is named {step.id!r}. Rename one.")
        for need in step.needs or ():
            if need not in ids:
                yield Problem((*place, position, "needs"), f"No step is named {need!r}. {suggest(need, ids)}")


def _check_step(
    catalog: Catalog, workflow: Capability, step: Step, before: set[str], place: Place
) -> Iterator[Problem]:
    target = catalog.capabilities.get(step.capability)
    kind = "action" if workflow.is_action and target and target.is_action else "query"
    yield from check_call(catalog, step.capability, kind, step.params, place)
    yield from _check_reads(
        workflow, step.params, {"steps", "item"} if step.for_each else {"steps"}, (*place, "params")
    )
    yield from _check_earlier(_steps_in(step.params), before, (*place, "params"))
    if step.when:
        yield from _check_condition(workflow, step.when, before, (*place, "when"))
    if step.for_each:
        yield from _check_condition(workflow, Condition({step.for_each.text: True}), before, (*place, "for_each"))
    codes = {*Code, *(rule.code for rule in target.response.errors if rule.code)} if target else set()
    for position, rule in enumerate(step.on_error):
        here = (*place, "on_error", position)
        yield from _check_earlier([rule.back_to], {*before, step.id}, (*here, "back_to"))
        if target and target.connector and target.response.errors and rule.code not in codes:
            yield Problem((*here, "code"), f"{step.capability} has no error {rule.code}. {suggest(rule.code, codes)}")


def _check_reads(capability: Capability, template: Json, others: set[str], place: Place) -> Iterator[Problem]:
    """Placeholders must read a parameter, the context, or one of `others`."""
    own = [each for each in placeholders_in(template) if each.root not in others]
    yield from check_placeholders(capability, [f"{{{each.name}}}" for each in own], *place)
    if "idempotency_key" in {each.root for each in own} - capability.parameters.keys():
        yield Problem(place, "{idempotency_key} is known only to an action's own request. Remove it.")


def _steps_in(template: Json) -> list[str]:
    return [name for name in map(step_read_by, placeholders_in(template)) if name is not None]


def _check_earlier(names: list[str], before: Collection[str], place: Place) -> Iterator[Problem]:
    for name in names:
        if name not in before:
            yield Problem(place, f"No step named {name!r} is sure to have run by then. {suggest(name, before)}")


def _check_condition(workflow: Capability, condition: Condition, before: set[str], place: Place) -> Iterator[Problem]:
    yield from check_condition(workflow, condition, ["params", "context", "steps"], place)
    paths = [path for expression, _ in condition.clauses for path in paths_in(expression.tree)]
    yield from _check_earlier([path[1] for path in paths if path[0] == "steps" and path[1:]], before, place)


def _check_nesting(catalog: Catalog) -> Iterator[Problem]:
    if not any(capability.steps for capability in catalog.capabilities.values()):
        return
    calls = {name: list(_called_by(capability)) for name, capability in catalog.capabilities.items()}
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as cycle:
        names = cycle.args[1][::-1]
        if workflow := next((name for name in names if catalog.capabilities[name].steps), None):
            yield Problem(("capabilities", workflow, "steps"), f"These call each other: {' -> '.join(names)}.")


def _called_by(capability: Capability) -> Iterator[str]:
    yield from (step.capability for step in capability.steps)
    yield from (link.capability for link in capability.fallback if link.capability)
    yield from (variant.capability for variant in capability.variants if variant.capability)
    if capability.job:
        yield capability.job.follower.capability
