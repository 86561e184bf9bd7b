"""The `RunHistory` service.

- A run's marks, and what its actions sent, are never evicted. A note for which there is no room is refused.
- Trusted values make way for newer ones, because forgetting one only has a person asked.
- A value is stored as a keyed digest of its run and its own digest, so equal values of two runs look unrelated.
"""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from redis.asyncio import Redis

from agent_reach.core.untrusted.marks import ANY_RUN, MAX_MARKS, Exposure, Kind, Mark, Team, admitted
from agent_reach.core.untrusted.notes import DIGEST_BYTES, MAX_NOTED_VALUES, Run
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import untrusted_pb2 as pb
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.features.registry.registry import Registry
from control_plane.features.registry.version import Version
from control_plane.state.redis import NoRoomError, RedisReplicas, load_script
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

RUN_HISTORY_LIFETIME = 30 * 24 * 3600  # after the run's last note
BRIEF_LIFETIME = 24 * 3600
MAX_STORED_VALUES = 2000  # of one run
MAX_GENERATION = 1_000_000  # values. An agent has two generations, each of at most a sixteenth of its share.

_MEMBER_BYTES = 64
_NAME_BYTES = 12  # as in note.lua
_MAX_NAME_LENGTH = 300
_LOST = "before Redis lost writes"  # in place of a source


class RunHistoryService:
    def __init__(self, redis: Redis, replicas: RedisReplicas, seal: Seal, memory: Memory, registry: Registry) -> None:
        self._redis, self._seal, self._memory, self._registry = redis, seal, memory, registry
        self._note = load_script(redis, __file__, "note.lua")
        self._note_for_good = load_script(redis, __file__, "note.lua", replicas)

    @allow(Role.AGENT)
    async def note(self, request: pb.HistoryNotes, caller: Identity) -> pb.RunStandings:
        by_run: dict[str, list[int]] = defaultdict(list)
        for position, note in enumerate(request.notes):
            by_run[note.run].append(position)
        standings = [pb.RunStanding()] * len(request.notes)

        async def apply(positions: list[int]) -> None:
            for position in positions:
                try:
                    _check(request.notes[position])
                    standings[position] = await self._apply(caller.name, request.notes[position])
                except (NoRoomError, Refusal) as error:  # which must not fail the notes of other calls
                    standings[position] = pb.RunStanding(refusal=str(error))

        await asyncio.gather(*map(apply, by_run.values()))
        return pb.RunStandings(standings=standings)

    async def standing(self, agent: str, question: pb.HistoryNote) -> pb.RunStanding:
        """The answer to a note, which is not stored."""
        own, shared = await self._marks(agent, question.run)
        exposure = await self._exposure(agent, question.run, own | shared)
        names = self._names(agent, question.run, question.asked)
        found = [await self._redis.smismember(key, names) for key in self._keys(agent, question.run)[1:] if names]
        return pb.RunStanding(**exposure._asdict(), is_trusted=map(any, zip(*found, strict=True)))

    async def doubt(self, agents: Collection[str]) -> None:
        """Redis has lost writes of these agents, where "" is all of them.

        A run that it has forgotten looks like a new one, so every run counts as having read all that its agent may.
        """
        version = self._registry.current
        for name, agent in version.catalog.agents.items():
            if agent.after_untrusted and (name in agents or "" in agents):
                kinds = [Kind.UNTRUSTED, *[Kind.PRIVATE] * _team_of(version).may_know_private(name)]
                with suppress(NoRoomError):  # which must not keep the other agents' runs from being marked
                    await self._apply(name, Run(ANY_RUN, is_named=False).note(Mark(kind, _LOST) for kind in kinds))

    async def _apply(self, agent: str, note: pb.HistoryNote) -> pb.RunStanding:
        own, shared = await self._marks(agent, note.run)
        # What every run may have received is copied to this one, whose marks outlast it.
        marks = _team_of(self._registry.current).resolved(Mark(mark.kind, mark.name) for mark in note.marks)
        new = admitted(own, [*shared, *marks])
        before = await self._exposure(agent, note.run, own | shared | {m for m in new if m.kind == Kind.SENDER})
        is_trusted = await self._write(agent, note, new, was_exposed=bool(before.untrusted))
        now = await self._exposure(agent, note.run, own | new) if new else before
        return pb.RunStanding(**now._asdict(), is_trusted=is_trusted)

    async def _write(self, agent: str, note: pb.HistoryNote, marks: set[Mark], *, was_exposed: bool) -> list[bool]:
        memory, account, keys = self._memory, Account("records", agent), self._keys(agent, note.run)
        stored, sent = (list(note.stored), list(note.sent)) if was_exposed else ([], [])
        trusted = [half for pair in note.trusted for half in (pair[:DIGEST_BYTES], pair[DIGEST_BYTES:])]
        if lasting := len(marks) + len(stored) + len(note.approved):
            await memory.admit_to(agent, _MEMBER_BYTES * lasting, keys[:1])
        overflows = was_exposed and note.overflows
        if sent and not memory.take(account, _MEMBER_BYTES * len(sent)):
            sent, overflows = [], True  # or one of them could come back as trusted, once there is room
        if not memory.take(account, _MEMBER_BYTES * len(note.trusted)):
            trusted = []
        generation = min(MAX_GENERATION, memory.shares.of(account) // 16 // _MEMBER_BYTES)
        values = [
            RUN_HISTORY_LIFETIME,
            BRIEF_LIFETIME if note.is_brief else RUN_HISTORY_LIFETIME,
            MAX_STORED_VALUES,
            max(generation, MAX_NOTED_VALUES),
            int(overflows),
            *(
                b"".join(self._names(agent, note.run, each))
                for each in (stored, sent, trusted, note.approved, note.asked)
            ),
            *map(" ".join, marks),
        ]
        try:
            return list(map(bool, await (self._note_for_good if lasting else self._note)(keys, values)))
        finally:
            memory.charge(account, *keys)

    async def _exposure(self, agent: str, run: str, marks: set[Mark]) -> Exposure:
        return await _team_of(self._registry.current).exposure(agent, marks, partial(self._marks_seen_by, run))

    async def _marks(self, agent: str, run: str) -> list[set[Mark]]:
        """The run's own, and those of all the agent's runs."""
        async with self._redis.pipeline(transaction=False) as reads:
            for each in (run, ANY_RUN):
                reads.smembers(self._keys(agent, each)[0])
            found: Any = await reads.execute()
        return [{Mark(*member.decode().split(" ", 1)) for member in members} for members in found]

    async def _marks_seen_by(self, run: str, agent: str) -> set[Mark]:
        own, shared = await self._marks(agent, run)
        return own | shared if own else own

    def _keys(self, agent: str, run: str) -> list[str]:
        """As note.lua takes them."""
        name = self._seal.name(agent, run)
        return [f"reach:{{history:{agent}}}:{part}" for part in (f"marks:{name}", f"values:{name}", "newer", "older")]

    def _names(self, agent: str, run: str, digests: Iterable[bytes]) -> list[bytes]:
        secret = self._seal.name(agent, f"values {run}").encode()
        return [hashlib.blake2b(each, digest_size=_NAME_BYTES, key=secret).digest() for each in digests]


@lru_cache(maxsize=1)
def _team_of(version: Version) -> Team:
    return Team(version.catalog, version.grants)


def _check(note: pb.HistoryNote) -> None:
    lists = (note.stored, note.sent, note.trusted, note.approved, note.asked)
    if max(map(len, lists)) > MAX_NOTED_VALUES or len(note.marks) > 2 * MAX_MARKS:
        raise Refusal(f"A note has at most {MAX_NOTED_VALUES:,} values of each kind, and {2 * MAX_MARKS} marks.")
    if any(mark.kind not in tuple(Kind) or len(mark.name) > _MAX_NAME_LENGTH for mark in note.marks):
        raise Refusal(f"A mark is one of {', '.join(Kind)}, with a name of at most {_MAX_NAME_LENGTH} characters.")
