"""What a replay finds about one call."""

from dataclasses import dataclass, field

from agent_reach.catalog.differences import differences
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.params.secrets import MASK
from agent_reach.core.audit.capture import Capture
from agent_reach.core.audit.record import CUT
from agent_reach.templates import ABSENT

MAX_CHANGES = 20


@dataclass
class Verdict:
    record: JsonObject
    changes: list[JsonObject] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # what could not be compared, and why
    params: JsonObject | None = None  # what would be sent, if the call would be made and the record has all of it

    def differs(self, what: str, before: Json, after: Json) -> None:
        """A side that is ABSENT is left out."""
        if len(self.changes) < MAX_CHANGES:
            change = {"what": what, "before": before, "after": after}
            self.changes.append({key: value for key, value in change.items() if value is not ABSENT})

    def compare(self, what: str, before: Json, after: Json) -> None:
        for difference in differences({what: before}, {what: after}):
            self.differs(*difference)

    def compare_outcome(self, code: str, message: str) -> bool:
        """Whether the call would end as it did. No code is a success."""
        if code != self.record["code"]:
            self.differs("outcome", self.record["code"] or "ok", f"{code}: {message}" if code else "ok")
        return bool(code == self.record["code"])

    def compare_result(self, result: bytes, capture: Capture) -> None:
        """Compares as much of the result as the record has kept."""
        before, size = self.record["shown"], self.record["shown_bytes"]
        if not before:
            return self.unknown.append("the result, of which nothing was kept")
        after = capture.masked(result.decode())
        try:
            return self.compare("result", exact_json.loads(before), exact_json.loads(after))
        except ValueError:
            if not after.startswith(before):
                return self.differs("result", f"{before}…", f"{after[: len(before)]}…")
        if size != len(result) and MASK not in after:
            return self.differs("result bytes", size, len(result))
        return self.unknown.append("the end of the result, which was not kept")


def is_whole(value: Json) -> bool:
    """Whether a recorded value is neither masked nor cut."""
    text = exact_json.dumps(value)
    return MASK not in text and CUT not in text
