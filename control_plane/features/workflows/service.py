"""The `WorkflowJournal` service, and the notices that go with it."""

import asyncio
import contextlib

from redis.exceptions import RedisError

from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import workflows_pb2 as pb
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.features.memory.memory import Memory
from control_plane.features.workflows.store import Entry, Store, keys_of
from control_plane.state.redis import NoRoomError
from control_plane.state.rpc import Refusal, allow

FLAGGED, STALLED = "workflow_flagged", "workflow_stalled"
WATCH_INTERVAL = 10.0
MAX_HOLDER_LENGTH = 300

_ENDS = ("finished", "failed", "rolled_back", "flagged")


async def report_stalls(store: Store, inbox: Inbox) -> None:
    with contextlib.suppress(RedisError):  # the bus reports that Redis is away
        for entry in await store.stalled():
            message = (
                f"{entry.about.capability} is half done, and no sidecar has taken it over. Start one, or close it."
            )
            await inbox.post(STALLED, entry.id, message, entry.about.agent, caused_by=entry.about.agent)
    await asyncio.sleep(WATCH_INTERVAL)


class JournalService:
    def __init__(self, store: Store, inbox: Inbox, memory: Memory) -> None:
        self._store, self._inbox, self._memory = store, inbox, memory

    @allow(Role.AGENT)
    async def begin(self, request: pb.BeginWorkflowRequest, caller: Identity) -> pb.WorkflowBegun:
        _check_holder(request.holder)
        keys = keys_of(self._store.entry_for(caller.name, request))
        is_small = bool(request.same_as) or not request.head
        try:
            async with self._memory.reserving(caller.name, request.ByteSize(), *keys, under_way=is_small):
                return await self._store.begin(caller.name, request)
        except NoRoomError as error:
            request.head, request.same_as = b"", ""  # the request then only looks for an earlier, identical entry
            begun = await self._store.begin(caller.name, request)
            return begun if begun.kind else pb.WorkflowBegun(kind=begun.KIND_FULL, no_room=str(error))

    @allow(Role.AGENT)
    async def write(self, request: pb.WorkflowWrite, caller: Identity) -> pb.WorkflowWritten:
        if request.state and request.state not in _ENDS:
            raise Refusal(f"An entry ends as one of: {', '.join(_ENDS)}.")
        entry = await self._own(request.id, caller)
        if entry and entry.state == "running" and request.state == "flagged":
            # The notice comes before the write: after a crash between them, the entry still runs and is flagged again.
            message = (
                f"{entry.about.capability} left something that is not undone, or not known (trace "
                f"{entry.about.trace_id}). See `reach workflows`, and then retry or close {entry.id}."
            )
            await self._inbox.post(FLAGGED, entry.id, message, caller.name, caused_by=caller.name)
        if entry is None:
            return pb.WorkflowWritten()
        async with self._memory.reserving(caller.name, request.ByteSize(), *keys_of(entry), under_way=True):
            return pb.WorkflowWritten(held=await self._store.write(entry, request))

    @allow(Role.AGENT)
    async def read(self, request: pb.ReadWorkflowRequest, caller: Identity) -> pb.JournalEntry:
        entry = await self._own(request.id, caller)
        return await self._store.read(entry, whole=request.whole) if entry else pb.JournalEntry()

    @allow(Role.AGENT)
    async def tend(self, request: pb.TendRequest, caller: Identity) -> pb.Tended:
        _check_holder(request.holder)
        adopted = await self._store.tend(caller.name, request.holder, list(request.held))
        for entry_id in adopted:
            for kind in (FLAGGED, STALLED):
                await self._inbox.dismiss(notice_id(kind, entry_id, caller.name))
        return pb.Tended(adopted=adopted, untouched=[entry_id for entry_id, holder in adopted.items() if not holder])

    @allow(Role.AGENT)
    async def tell(self, request: pb.TellRequest, caller: Identity) -> pb.Told:
        if entry := await self._own(request.id, caller):
            await self._store.acknowledge(entry)
        return pb.Told()

    @allow(Role.AGENT)
    async def note(self, request: pb.RunNote, caller: Identity) -> pb.Noted:
        # An undo must not be lost for lack of memory, so the note is admitted, and its action's claim is refused.
        keys = self._store.notes_keys(caller.name, request.run)
        async with self._memory.reserving(caller.name, request.ByteSize(), *keys, under_way=True):
            await self._store.note(caller.name, request)
        return pb.Noted()

    @allow(Role.AGENT)
    async def read_notes(self, request: pb.ReadNotesRequest, caller: Identity) -> pb.RunNotes:
        return await self._store.notes(caller.name, request.run)

    async def _own(self, entry_id: str, caller: Identity) -> Entry | None:
        entry = await self._store.find(entry_id)
        return entry if entry and entry.about.agent == caller.name else None


def _check_holder(holder: str) -> None:
    if len(holder) > MAX_HOLDER_LENGTH:
        raise Refusal(f"A holder's name is at most {MAX_HOLDER_LENGTH} characters.")
