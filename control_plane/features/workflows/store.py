"""The journal in Redis. Heads, events, reports and notes are encrypted, and are not decoded here."""

import time
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import Redis

from agent_reach.core.workflows.records import HANDLE
from agent_reach.v1 import workflows_pb2 as pb
from control_plane.features.actions.claims import duplicates_in
from control_plane.state.redis import RedisReplicas, load_script, server_time
from control_plane.state.seal import Seal

LEASE_MS = 4000
STALLED_AFTER_MS = 60_000
RETENTION_MS = 24 * 3600 * 1000
MAX_LISTED = 1000
NOTES_AT_A_TIME = 1000
NOTE_BYTES_AT_A_TIME = 2**19

_PREFIX = "reach:{workflows}"
_RUNNING, _FLAGGED = f"{_PREFIX}:running", f"{_PREFIX}:flagged"


class About(msgspec.Struct):
    agent: str
    fingerprint: str = msgspec.field(name="twins")  # a keyed digest
    capability: str
    run_id: str
    trace_id: str
    time: float


class Entry(NamedTuple):
    id: str
    state: str
    about: About
    length: int = 0  # in events

    @property
    def revision(self) -> str:
        """The id of a workflow that failed is used again, so the start tells two apart."""
        return f"{self.about.time!r}-{self.length}"


class Store:
    def __init__(self, redis: Redis, replicas: RedisReplicas | None, seal: Seal) -> None:
        self._redis, self._seal = redis, seal
        self._journal = load_script(redis, __file__, "journal.lua", replicas)
        self._tend = load_script(redis, __file__, "tend.lua")
        self._note = load_script(redis, __file__, "note.lua", replicas)

    def entry_for(self, agent: str, request: pb.BeginWorkflowRequest) -> Entry:
        fingerprint = self._seal.name(agent, request.fingerprint)
        about = About(agent, fingerprint, request.capability, request.run_id, request.trace_id, time.time())
        return Entry(f"{HANDLE}-{self._seal.name(agent, request.key)}", "", about)

    async def begin(self, agent: str, request: pb.BeginWorkflowRequest) -> pb.WorkflowBegun:
        new = self.entry_for(agent, request)
        kind, entry_id = await self._change(
            new,
            "begin",
            *(
                request.holder,
                request.nonce,
                1 if request.repeat else request.past or 0,
                self._seal.encrypt(request.head),
            ),
            *(msgspec.json.encode(new.about), request.same_as, *request.notes),
            more_keys=self.notes_keys(agent, request.run),
        )
        if kind == pb.WorkflowBegun.KIND_TWIN_HELD and request.may_be_retry:
            for duplicate in await duplicates_in(self._redis, _duplicates_key(new.about.fingerprint)):
                if (entry := await self.find(duplicate)) and entry.about.run_id == request.run_id:
                    return pb.WorkflowBegun(kind=kind, id=duplicate)
        return pb.WorkflowBegun(kind=kind, id=entry_id)

    async def find(self, entry_id: str) -> Entry | None:
        fields: Any = await self._redis.hmget(_entry_key(entry_id), ["state", "about", "count"])
        state, about, count = fields
        return Entry(entry_id, state.decode(), msgspec.json.decode(about, type=About), int(count)) if state else None

    async def write(self, entry: Entry, write: pb.WorkflowWrite) -> bool:
        event, report = self._seal.encrypt(write.event), self._seal.encrypt(write.report_json.encode())
        own = (write.holder, write.position, event, write.state, report, int(write.blocks_twins))
        return bool(await self._change(entry, "write", *own))

    async def read(self, entry: Entry, *, whole: bool) -> pb.JournalEntry:
        if entry.state == "running" and not whole:
            return pb.JournalEntry(state=entry.state, head=await self.head(entry))
        fields: Any = await self._redis.hgetall(_entry_key(entry.id))
        if b"state" not in fields:
            return pb.JournalEntry()
        events = [self._seal.decrypt(fields[b"%d" % position]) for position in range(int(fields[b"count"]))]
        return pb.JournalEntry(state=fields[b"state"], head=self._seal.decrypt(fields[b"head"]), events=events)

    async def head(self, entry: Entry) -> bytes:
        return await self._opened(entry, "head")

    async def report(self, entry: Entry) -> str:
        return (await self._opened(entry, "report")).decode()

    async def tend(self, agent: str, holder: str, held: list[str]) -> dict[str, str]:
        """The entries that the holder has adopted, each with its last holder. A retried one has had none."""
        adopted = await self._tend([*_lease_keys(agent), _RUNNING], [holder, LEASE_MS, *held])
        return {entry_id.decode(): last_holder.decode() for entry_id, last_holder in adopted}

    async def acknowledge(self, entry: Entry) -> None:
        await self._change(entry, "tell")

    async def retry(self, entry: Entry, event: bytes) -> bool:
        return bool(await self._change(entry, "retry", entry.length, self._seal.encrypt(event)))

    async def close(self, entry: Entry) -> bool:
        return bool(await self._change(entry, "close", entry.length, STALLED_AFTER_MS))

    async def flagged(self) -> list[Entry]:
        return await self._listed(_FLAGGED, "+inf")

    async def running(self) -> list[Entry]:
        return await self._listed(_RUNNING, "+inf")

    async def stalled(self) -> list[Entry]:
        return await self._listed(_RUNNING, await server_time(self._redis) * 1000 - STALLED_AFTER_MS)

    async def note(self, agent: str, note: pb.RunNote) -> None:
        await self._note(self.notes_keys(agent, note.run), [note.id, self._seal.encrypt(note.content), RETENTION_MS])

    async def notes(self, agent: str, run: str) -> pb.RunNotes:
        contents, order = self.notes_keys(agent, run)
        reply, size = pb.RunNotes(), 0
        ids: Any = await self._redis.zrevrange(order, 0, NOTES_AT_A_TIME)
        for note_id in ids:
            sealed: Any = await self._redis.hget(contents, note_id) or b""
            size += len(sealed)
            if reply.notes and (size > NOTE_BYTES_AT_A_TIME or len(reply.notes) == NOTES_AT_A_TIME):
                reply.more = True
                break
            if sealed:
                reply.notes.add(id=note_id, content=self._seal.decrypt(sealed))
        return reply

    async def _listed(self, key: str, up_to: float | str) -> list[Entry]:
        ids: Any = await self._redis.zrangebyscore(key, "-inf", up_to, 0, MAX_LISTED)
        return [entry for entry_id in ids if (entry := await self.find(entry_id.decode()))]

    async def _opened(self, entry: Entry, field: str) -> bytes:
        sealed: Any = await self._redis.hget(_entry_key(entry.id), field)
        return self._seal.decrypt(sealed)

    async def _change(self, entry: Entry, operation: str, *arguments: Any, more_keys: tuple[str, ...] = ()) -> Any:
        duplicates = _duplicates_key(entry.about.fingerprint)
        keys = [_entry_key(entry.id), duplicates, *_lease_keys(entry.about.agent), _RUNNING, _FLAGGED, *more_keys]
        return await self._journal(keys, [operation, entry.id, LEASE_MS, RETENTION_MS, *arguments])

    def notes_keys(self, agent: str, run: str) -> tuple[str, str]:
        name = self._seal.name(agent, run)
        return f"{_PREFIX}:notes:{name}", f"{_PREFIX}:order:{name}"


def keys_of(entry: Entry) -> tuple[str, str]:
    return _entry_key(entry.id), _duplicates_key(entry.about.fingerprint)


def _entry_key(entry_id: str) -> str:
    return f"{_PREFIX}:entry:{entry_id}"


def _duplicates_key(name: str) -> str:
    return f"{_PREFIX}:twins:{name}"


def _lease_keys(agent: str) -> tuple[str, str]:
    return f"{_PREFIX}:leases:{agent}", f"{_PREFIX}:holders:{agent}"
