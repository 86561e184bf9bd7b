"""The marks that a run gathers, and what they amount to when several agents work on it.

A mark is never taken back. Another agent's marks can only add holds, so reading them by run id is safe.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from agent_reach.catalog.model import Catalog
from agent_reach.core.providers import covered, provider_of

MAX_MARKS = 128  # of one run
ANY_RUN = ""  # the run that stands for all of an agent's, and receives the events of a subscription that names none
WRITERS = ""  # in place of a helper's name: the agents that may send messages to this one


class Kind(StrEnum):
    UNTRUSTED = "untrusted"  # it received untrusted content from this source
    PRIVATE = "private"
    SENDER = "sender"  # it works for this agent
    HELPER = "helper"  # it asked an agent of this name or pattern, or heard from one


class Mark(NamedTuple):
    kind: str
    name: str


class Exposure(NamedTuple):
    """What a run has received. Each source is a capability's name, or a phrase that can stand in its place."""

    untrusted: list[str]
    private: list[str]


def admitted(had: Collection[Mark], marks: Iterable[Mark]) -> set[Mark]:
    """The marks to add. Past the bound, a mark loses its name and counts for the worst that it could mean."""
    new = set(marks).difference(had)
    if len(had) + len(new) <= MAX_MARKS:
        return new
    kinds = {Kind.UNTRUSTED, *(Kind.PRIVATE for mark in new if mark.kind != Kind.UNTRUSTED)}
    return {Mark(kind, "other sources") for kind in kinds} if new else set()


def names_of(kind: Kind, marks: Iterable[Mark]) -> list[str]:
    return sorted(mark.name for mark in marks if mark.kind == kind)


class Team:
    """The agents of one catalog."""

    def __init__(self, catalog: Catalog, grants: Callable[[str, str], object]) -> None:
        self._catalog, self._grants = catalog, grants
        self.may_know_private = cache(self._reaches_private)

    async def exposure(
        self, agent: str, marks: Collection[Mark], marks_of: Callable[[str], Awaitable[Collection[Mark]]]
    ) -> Exposure:
        """`marks_of` gives another agent's marks for the same run. One that has kept none is judged by its grants."""
        untrusted, private = names_of(Kind.UNTRUSTED, marks), names_of(Kind.PRIVATE, marks)
        waiting, seen = list(self._peers(agent, marks)), {Mark(kind, agent) for kind in (Kind.SENDER, Kind.HELPER)}
        while waiting:
            if (peer := waiting.pop()) in seen:
                continue
            seen.add(peer)
            role, name = peer
            entry = self._catalog.agents.get(name)
            theirs = await marks_of(name) if entry and entry.after_untrusted else ()
            # What a helper returns is untrusted or not by its capability's own keys.
            if names_of(Kind.UNTRUSTED, theirs) if theirs else role == Kind.SENDER:
                untrusted.append(f"the agent {name}")
            if names_of(Kind.PRIVATE, theirs) if theirs else entry and self.may_know_private(name):
                private.append(f"the agent {name}")
            waiting += self._peers(name, theirs)
        return Exposure(list(dict.fromkeys(untrusted)), list(dict.fromkeys(private)))

    def resolved(self, marks: Iterable[Mark]) -> Iterator[Mark]:
        """With agents' names in place of each helper's pattern, which a model may have written and so is not stored."""
        for mark in marks:
            if mark.kind == Kind.HELPER and mark.name != WRITERS:
                yield from (Mark(mark.kind, name) for name in self._catalog.agents if fnmatchcase(name, mark.name))
            else:
                yield mark

    def _peers(self, agent: str, marks: Iterable[Mark]) -> Iterator[Mark]:
        for mark in marks:
            if mark == Mark(Kind.HELPER, WRITERS):
                agents = self._catalog.agents
                yield from (Mark(mark.kind, name) for name in agents if covered(agent, agents[name].writes_to))
            elif mark.kind in (Kind.SENDER, Kind.HELPER):
                yield mark

    def _reaches_private(self, agent: str) -> bool:
        """Whether it is granted a private result, or can ask an agent that is."""
        waiting, seen = [agent], {agent, ""}
        while waiting:
            asker = waiting.pop()
            for name, capability in self._catalog.capabilities.items():
                provider = provider_of(capability)
                if (capability.result.private or provider not in seen) and self._grants(asker, name):
                    if capability.result.private:
                        return True
                    seen.add(provider)
                    waiting.append(provider)
        return False
