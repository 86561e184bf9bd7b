"""The result, report or failure of a workflow or a rollback that is over."""

from msgspec.structs import replace

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.workflows.progress import Progress
from agent_reach.core.workflows.records import Compensation
from agent_reach.templates import compile_value, scope_of


def output_of(progress: Progress) -> Json:
    """The result of a workflow that has finished. Raises `Failure`."""
    head = progress.head
    if head.output is None:
        return progress.results
    try:
        return compile_value(head.output)({**scope_of(head.params, head.context), "steps": progress.results})
    except Failure as failure:
        message = f"Every step was carried out, but the result cannot be built. {failure.message}"
        raise Failure(Code.SCHEMA_UNSAFE, message, "Do not repeat it.", effect=Effect.APPLIED) from None


def report_of(progress: Progress) -> JsonObject:
    return {
        "undone": [_line(compensation) for compensation in progress.undone],
        "not_undone": [
            _line(compensation, "Its undo has not been sent yet." if compensation.undo else "It has no undo.")
            for compensation in progress.left
            if not compensation.unknown
        ],
        "unknown": [
            _line(compensation, "It may or may not have taken effect.")
            for compensation in progress.left
            if compensation.unknown
        ],
    }


def summary_of(progress: Progress) -> str:
    unknown = sum(compensation.unknown for compensation in progress.left)
    counts = f"Actions undone: {len(progress.undone)}. Not undone: {len(progress.left) - unknown}. Unknown: {unknown}."
    return f"{counts} A person has been told." if progress.state == "flagged" else counts


def failure_of(progress: Progress) -> Failure:
    assert progress.failed is not None
    step, fault = progress.failed
    message = f"The step {step} failed: {fault.message}"
    data = {"failed_step": step, **report_of(progress), **fault.consent}
    if progress.state == "failed":
        message = f"{message} Nothing was changed."
        return Failure(
            fault.code, message, fault.suggestion, retryable=fault.retryable, retry_after=fault.retry_after, data=data
        )
    message = f"{summary_of(progress)} {message}"
    if data["unknown"]:
        return Failure(Code.OUTCOME_UNKNOWN, message, "Do not repeat it.", effect=Effect.UNKNOWN, data=data)
    advice = "Calling again would repeat what was not undone." if progress.left else "Nothing is left of it."
    return Failure(fault.code, message, advice, effect=Effect.APPLIED, data=data)


def remaining_compensations(progress: Progress) -> list[Compensation]:
    """What a workflow leaves for a later rollback. An undo that has failed is left to a person instead."""
    return [
        *progress.compensations,
        *(replace(compensation, undo="", params={}) for compensation in reversed(progress.left)),
    ]


def _line(compensation: Compensation, reason: str = "") -> JsonObject:
    obstacle = "" if compensation.attempt else compensation.obstacle  # it matters once the action is known to stand
    line = {"capability": compensation.capability, "step": compensation.step, "reason": obstacle or reason}
    return {key: value for key, value in line.items() if value}
