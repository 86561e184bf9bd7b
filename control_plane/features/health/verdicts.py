"""What a capability's newest calls say of how it is just now. No I/O."""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import Literal, NamedTuple, TypeAlias

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code
from agent_reach.core.audit.outcomes import REFUSED, is_repeat

State: TypeAlias = Literal["disabled", "down", "failing", "paused", "on fallback", "unsteady", "healthy"]  # worst first
Sign: TypeAlias = Literal["answered", "declined", "fell back", "failed"]

JUDGED = 10  # the newest calls that say anything of the upstream
IN_A_ROW = 3
MAX_QUOTED = 300

# The caller brought these about, so they say nothing of the upstream.
CALLERS_OWN = frozenset(
    {Code.INVALID_PARAMS, Code.KEY_REUSED, Code.DUPLICATE_ACTION, Code.IN_PROGRESS, Code.CALLER_GONE, Code.TOO_LARGE}
)


class Condition(NamedTuple):
    state: State
    reason: str


UNTROUBLED = Condition("healthy", "Its latest calls were answered.")


def judge(records: Iterable[JsonObject]) -> Condition | None:
    """Takes one capability's records, newest first. None if they say nothing."""
    judged = list(islice(((sign, record) for record in records if (sign := _sign(record))), JUDGED))
    if not judged:
        return None
    signs = [sign for sign, _ in judged]
    troubles = [record for sign, record in judged if sign in ("failed", "fell back")]
    if not troubles:
        if signs.count("declined") < JUDGED:
            return UNTROUBLED
        return Condition("unsteady", f"It answers, but declined its last {JUDGED} calls.{_latest(judged[0][1])}")
    failed, latest = signs.count("failed"), _latest(troubles[0])
    if (run := _leading(signs, "failed")) >= min(IN_A_ROW, max(len(signs), 2)):
        return Condition("failing", f"Its last {run} calls failed.{latest}")
    if signs[0] == "fell back":
        run = _leading(signs, "fell back")
        calls = f"{run} calls were" if run > 1 else "call was"
        return Condition("on fallback", f"Its last {calls} answered by a fallback.{latest}")
    share = f"{len(troubles)} of its last {len(signs)} calls" if signs[1:] else "Its only recent call"
    reason = f"{share} {'failed' if failed == len(troubles) else 'failed or fell back'}.{latest}"
    is_failing = failed >= IN_A_ROW and 2 * failed >= len(signs) and "failed" in signs[:IN_A_ROW]
    return Condition("failing" if is_failing else "unsteady", reason)


def combined(obstacle: Condition | None, judged: Condition | None) -> Condition | None:
    """What stops calls outranks what they showed, unless a fallback answers in place of a connector that is down."""
    if obstacle and judged and (obstacle.state, judged.state) == ("down", "on fallback"):
        return Condition(judged.state, f"{obstacle.reason} {judged.reason}")
    return obstacle or judged


def _sign(record: JsonObject) -> Sign | None:
    """An action that got no answer is a sign of trouble, even if it is known by now to have happened."""
    details = record["details"]
    if record["outcome"]["state"] == REFUSED or record["code"] in CALLERS_OWN or is_repeat(record):
        return None
    if record["code"]:
        return "declined" if details.get("declined") else "failed"
    if details.get("fallback"):
        return "fell back"
    return None if details.get("cache") == "hit" else "answered"


def _leading(signs: Sequence[Sign], sign: Sign) -> int:
    return len(list(takewhile(sign.__eq__, signs)))


def _latest(record: JsonObject) -> str:
    said = str(record["details"].get("message") or record["details"].get("summary") or record["code"])
    if record["outcome"]["by"]:  # the message says that the outcome is unknown, and it has been settled
        said = record["attempts"][-1]["result"] if record["attempts"] else "No answer came."
    return f" At {record['time'][11:19]} UTC: {said[:MAX_QUOTED]}{'…' * (len(said) > MAX_QUOTED)}"
