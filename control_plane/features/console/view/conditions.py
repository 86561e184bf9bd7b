"""How each capability is just now, in the console's words."""

from dataclasses import dataclass

from agent_reach.v1.fleet_pb2 import ListConditionsRequest
from control_plane.features.console.view.visit import Visit
from control_plane.features.console.view.words import Verdict

_STATES = {
    "disabled": Verdict("Not working", "bad"),
    "down": Verdict("System down", "bad"),
    "failing": Verdict("Failing", "bad"),
    "paused": Verdict("Paused", "warn"),
    "on fallback": Verdict("On its backup", "warn"),
    "unsteady": Verdict("Some failures", "warn"),
    "healthy": Verdict("Healthy", "good"),
}
_QUIET = Verdict("Quiet", "quiet", "No call has tried it in the last hour.")
_UNKNOWN = Verdict("Not known", "quiet", "Its recent calls cannot be read just now.")
REMOVED = Verdict("Removed", "quiet", "It is not in the catalog. Its earlier calls are kept.")


@dataclass(frozen=True)
class Conditions:
    verdicts: dict[str, Verdict]  # the worst first
    otherwise: Verdict

    def of(self, name: str) -> Verdict:
        return self.verdicts.get(name, self.otherwise)

    def troubles(self) -> list[tuple[Verdict, list[str]]]:
        """Each fault once, with the capabilities that have it."""
        names: dict[Verdict, list[str]] = {}
        for name, verdict in self.verdicts.items():
            if verdict.tone == "bad" or verdict.label == _STATES["on fallback"].label:
                names.setdefault(verdict, []).append(name)
        return list(names.items())


async def conditions_of(visit: Visit, capability: str = "") -> Conditions:
    found = await visit.call("Conditions.List", ListConditionsRequest(capability=capability))
    verdicts = {each.capability: _STATES[each.state]._replace(meaning=each.reason) for each in found.conditions}
    return Conditions(verdicts, _UNKNOWN if found.calls_unread else _QUIET)
