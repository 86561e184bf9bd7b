"""Mistakes in a catalog, each tied to the place that holds it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from agent_reach.common import exact_json

if TYPE_CHECKING:
    from agent_reach.v1.registry_pb2 import CatalogChange

Place: TypeAlias = tuple[str | int, ...]  # keys and indexes, from the top of a document


@dataclass(frozen=True)
class Problem:
    place: Place
    message: str  # what is wrong, and the fix
    where: str = ""  # "file:line", once it is known

    @property
    def gist(self) -> str:
        """What is wrong, without the fix, which can list other entries' names."""
        return self.message.partition(". ")[0]

    def __str__(self) -> str:
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.place).removeprefix(".")
        return ": ".join(part for part in (self.where, place, self.message) if part)


class CatalogError(ValueError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def mistake(message: str, *place: str | int) -> CatalogError:
    """An error at `place`, counted from the entry that is being compiled."""
    return CatalogError(Problem(place, message))


def problems_of(error: ValueError, *within: str | int) -> list[Problem]:
    """The problems in any `ValueError` that came from compiling what stands at `within`."""
    if isinstance(error, CatalogError):
        return [Problem((*within, *problem.place), problem.message) for problem in error.problems]
    return [Problem(within, str(error))]


def problems_in(change: "CatalogChange") -> list[Problem]:
    return [Problem(tuple(exact_json.loads(problem.place_json)), problem.message) for problem in change.problems]


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The fix for a name that is not among `choices`."""
    names = sorted(choices)
    if close := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "None is declared."
    return f"Use one of: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
