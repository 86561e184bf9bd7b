"""Faults: problems in what is stored already, which a release with fewer checks accepted.

A fault refuses a change only to the part that holds it. So after an upgrade the catalog is served whole, other parts
can be applied, and a rollback works, while whoever next edits that part has to correct it.
"""

from collections.abc import Sequence

from agent_reach.common.problems import Place, Problem
from agent_reach.validation.catalog import validate
from agent_reach.validation.providers import PART_PREFIX
from control_plane.features.registry.version import Version, same_entries


def check(proposed: Version, stored: Sequence[Version]) -> None:
    """Raises `CatalogError` for each problem that is not a fault of a part which one of `stored` has unchanged."""
    known: dict[str, set[tuple[Place, str]]] = {}
    faults = []

    def faults_of(part: str) -> set[tuple[Place, str]]:
        # A provider's part is put together from several registrations, and each is validated alone when it is made.
        return {
            (fault.place, fault.gist)
            for version in stored
            if part.startswith(PART_PREFIX) or same_entries(version.parts.get(part, {}), proposed.parts.get(part, {}))
            for fault in version.faults
        }

    def is_fault(problem: Problem) -> bool:
        part = proposed.part_at(problem.place)
        if part not in known:
            known[part] = faults_of(part)
        if found := (problem.place, problem.gist) in known[part]:
            faults.append(problem)
        return found

    proposed.catalog = validate(proposed.document, is_fault)  # both are kept, so that neither is worked out again
    proposed.faults = faults


def described(version: Version) -> list[str]:
    return [
        f"The stored part {version.part_at(fault.place)} is in force with a mistake that its next change must correct. "
        f"{fault}"
        for fault in version.faults
    ]
