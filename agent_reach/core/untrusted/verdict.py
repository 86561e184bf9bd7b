"""Whether a call is held, and the reason that a person is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import Path
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code, Failure
from agent_reach.core.untrusted.calls import MAX_CHECKED_VALUES, Target
from agent_reach.core.untrusted.marks import Mark
from agent_reach.core.untrusted.notes import Run
from agent_reach.core.untrusted.results import plain_path
from agent_reach.v1.untrusted_pb2 import HistoryNote, RunStanding

_SHOWN = 3  # values or sources


class Steered(Failure):
    """The refusal of `after_untrusted: deny`. An action that has already run is answered with its outcome instead."""

    def __init__(self, reason: str) -> None:
        advice = "Tell the user what was refused and why. Do not try another way to do the same thing."
        super().__init__(Code.NOT_ALLOWED, f"This call is refused. {reason} Nothing was sent.", advice)


@dataclass(frozen=True)
class Check:
    """One call, to be held against what its run has received."""

    capability: Capability
    run: Run
    targets: Sequence[Target]
    quote: Callable[[Path, Json], str]
    is_cleared: bool = False  # a step of a workflow that a person approved, who has not seen the values that it found

    def question(self, marks: Iterable[Mark] = ()) -> HistoryNote:
        note = self.run.note(marks)
        note.asked.extend(self.run.digest_of(target.value) for target in self.targets)
        return note

    def reason(self, standing: RunStanding, origin_of: Callable[[Json], str] = lambda value: "") -> str:
        """Empty if the call may go through. `standing` answers `question`."""
        if standing.untrusted:
            opening = (
                f"This run has read content that an outsider could have written, from {_listed(standing.untrusted)}."
            )
        elif self.run.is_named:
            return ""
        else:
            opening = "This call has no run id, so it may follow content that an outsider wrote."
        doubtful = [target for target, is_trusted in zip_longest(self.targets, standing.is_trusted) if not is_trusted]
        said = [self._about(target, origin_of(target.value)) for target in doubtful[:_SHOWN]]
        if len(self.targets) > MAX_CHECKED_VALUES:
            said.append("The call has more values than can be checked.")
        elif len(doubtful) > _SHOWN:
            said.append(f"Other values that are not trusted: {len(doubtful) - _SHOWN}.")
        if standing.private and not self.is_cleared:
            said.append(f"The run has read private data, from {_listed(standing.private)}, which this call could leak.")
        if self.capability.guarded is None and not (said or self.is_cleared):
            said.append("That content may have asked for this action, which has no `guarded` to check it by.")
        return " ".join([opening, *said]) if said else ""

    def _about(self, target: Target, origin: str) -> str:
        subject = f"The {'link' if target.is_link else 'value'} {self.quote(target.path, target.value)}"
        subject = f"{subject} in `{plain_path(target.path)}`"
        if origin:
            return f"{subject} came from {origin}, and not from the user."
        return f"{subject} came neither from the user nor from a trusted field."


def _listed(sources: Sequence[str]) -> str:
    shown = ", ".join(sources[:_SHOWN])
    return f"{shown} and {len(sources) - _SHOWN} more" if len(sources) > _SHOWN else shown
