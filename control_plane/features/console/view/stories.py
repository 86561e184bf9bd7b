"""An audit record in words: what it is about, how it stands now, and what else bears on it."""

from agent_reach.common.exact_json import JsonObject
from agent_reach.core.audit.outcomes import DEGRADED
from agent_reach.core.audit.record import CHANGE, SEQUEL, UNRECORDED
from control_plane.features.console.view.words import CHANGES, Verdict, cause

# What a member of a record's details says about its call. Any other is shown among the technical details.
_CIRCUMSTANCES = {
    "line": "From line {} of the script.",
    "step": "The step “{}” of a workflow.",
    "undo": "Undoes {}.",
    "approved_by": "Approved by {}.",
    "cache": "Answered from a recent, identical call.",
    "fallback": "Answered by a backup: {}.",
    "replayed": "Done before, so the earlier outcome was given again.",
    "note": "Note: {}",
}
_MARKS = {
    "yes": Verdict("Changed something", "accent"),
    "maybe": Verdict("May have changed something", "warn"),
}


def title(record: JsonObject) -> str:
    name: str = record["capability"]
    if record["kind"] == SEQUEL:
        return "Calls that were only counted" if name == UNRECORDED else f"{event(record)}: {name}"
    return CHANGES.get(name, name) if record["kind"] == CHANGE else name or "A request in words"


def event(sequel: JsonObject) -> str:
    """What a sequel adds to its call."""
    details = sequel["details"]
    if decision := details.get("decision"):
        return f"{str(decision).capitalize()} by {details.get('by')}"
    if by := details.get("settled_by"):
        return f"Settled by {'an automatic check' if by == 'verify' else by}"
    return "The workflow ended" if "workflow_state" in details else "Ended"


def outcome(record: JsonObject) -> Verdict:
    now, later = record["outcome"], record["later"]
    if now["decision"]:
        is_approved, decided = now["decision"] == "approved", f"{now['by']} {now['decision']} it."
        if record["kind"] == SEQUEL:
            return Verdict(now["decision"].capitalize(), "accent" if is_approved else "warn", decided)
        sent = " The call that the agent made after that has a record of its own." if is_approved else ""
        return Verdict(f"Held, then {now['decision']}", "quiet", f"This call was not sent. {decided}{sent}")
    verdict = _ending(record)
    if later:
        return verdict._replace(meaning=f"The agent was answered before this was known. {event(later[-1])}.")
    return verdict


def _ending(record: JsonObject) -> Verdict:
    now, details = record["outcome"], record["details"]
    if details.get("not_resent"):
        return Verdict("Not sent again", "warn", "The outcome of the same, earlier action was not known at the time.")
    if now["code"]:
        return cause(now["code"])
    if now["status"] != DEGRADED:
        return Verdict("Worked", "good")
    if details.get("fallback"):
        return Verdict("Worked, by a backup", "warn", "Its own system failed, and the answer came from a backup.")
    if "workflow" in details and "workflow_state" not in details:
        return Verdict("Under way", "quiet", "The agent was answered while the workflow went on. No end is recorded.")
    return Verdict("Worked, in part", "good", "The answer was not fresh, or not whole.")


def change_mark(record: JsonObject) -> Verdict | None:
    return _MARKS.get(record["outcome"]["changed"])


def circumstances(record: JsonObject) -> list[str]:
    details, attempts = record["details"], len(record["attempts"])
    sentences = [sentence.format(details[key]) for key, sentence in _CIRCUMSTANCES.items() if details.get(key)]
    return [*sentences, f"Tried {attempts} times."] if attempts > 1 else sentences
