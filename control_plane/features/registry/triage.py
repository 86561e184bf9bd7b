"""Sorts changed catalog parts into those that can be applied and those that cannot.

Parts refer to each other, so they are judged together, and changes that need each other are applied together. A part
that is refused stays as it is running.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import Problem

Parts: TypeAlias = Mapping[str, JsonObject]  # by name
Check: TypeAlias = Callable[[Parts], list[Problem]]  # of the running catalog, with these parts replaced


def refused_parts(changes: Parts, running: Parts, check: Check) -> dict[str, list[Problem]]:
    """The changes to leave out, and why. The rest pass `check`, and no one of these could be added to them."""
    sound, refused = dict(changes), dict[str, list[Problem]]()
    while sound and (problems := check(sound)):
        blamed = _authors(problems, sound, running)
        if set(problems).difference(*blamed.values()):
            blamed = _causes(problems, sound, check) or blamed or dict.fromkeys(sound, problems)
        refused |= blamed
        sound = {name: part for name, part in sound.items() if name not in blamed}
    # Blame is a guess, so each refused part gets another try.
    while name := next((name for name in refused if not check(sound | {name: changes[name]})), None):
        sound[name] = changes[name]
        del refused[name]
    return refused


def _authors(problems: list[Problem], changes: Parts, running: Parts) -> dict[str, list[Problem]]:
    """The parts that added or changed an entry which has a problem."""

    def wrote(name: str, problem: Problem) -> bool:
        entry = _entry(changes[name], problem)
        return bool(entry) and entry != _entry(running.get(name, {}), problem)

    return {name: own for name in changes if (own := [problem for problem in problems if wrote(name, problem)])}


def _causes(problems: list[Problem], changes: Parts, check: Check) -> dict[str, list[Problem]]:
    """A part that broke an entry which nobody changed, as by removing what the entry refers to."""
    for name in changes:
        others = {other: part for other, part in changes.items() if other != name}
        left = {problem.place for problem in check(others)}
        if left < {problem.place for problem in problems}:
            return {name: [problem for problem in problems if problem.place not in left]}
    return {}


def _entry(part: JsonObject, problem: Problem) -> list[Json]:
    """The part's entry at the problem's place, in a list that is empty if it has none."""
    match problem.place:
        case (str(section), str(name), *_) if name in part.get(section, ()):
            return [part[section][name]]
    return []
