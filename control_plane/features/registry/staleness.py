"""Refuses an apply that would undo a change which its author has not seen."""

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Problem, mistake
from control_plane.features.registry.store import Manifest


def check_base(part: str, based_on: int, history: list[Manifest]) -> None:
    """Changes to other parts do not count, so that teams need not wait for each other."""
    base = next((kept for kept in history if kept.number == based_on), None)
    if base is None:
        raise mistake(f"Version {based_on} is not among those kept. `reach versions` lists them.")
    if base.parts.get(part) != history[0].parts.get(part):
        raise mistake(
            f"The part {part} has changed since version {based_on}. "
            f"Compare with --dry-run, and apply with --base-version {history[0].number}."
        )


def check_capability_versions(current: JsonObject, part: JsonObject) -> None:
    proposed, problems = part.get("capabilities"), []
    for name, entry in proposed.items() if isinstance(proposed, dict) else ():
        running = _version(current["capabilities"].get(name))
        if _version(entry) < running:
            message = (
                f"Version {running} is running, so this file is stale. Update it, or use `reach rollback-catalog`."
            )
            problems.append(Problem(("capabilities", name, "version"), message))
    if problems:
        raise CatalogError(*problems)


def _version(entry: Json) -> int:
    """An entry that is malformed counts as unversioned here, and is refused by validation."""
    version = entry.get("version") if isinstance(entry, dict) else None
    return version if isinstance(version, int) else 1
