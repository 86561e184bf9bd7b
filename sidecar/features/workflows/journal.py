"""The sidecar's end of the journal."""

import contextlib
from collections.abc import Mapping
from typing import TypeVar

import grpc

from agent_reach.common.failure import Failure
from agent_reach.core.policy.end_users import scoped
from agent_reach.core.workflows.records import Note, encode
from agent_reach.v1 import workflows_pb2 as pb
from agent_reach.v1.workflows_pb2_grpc import WorkflowJournalStub
from sidecar.link.link import Link

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")


class Journal:
    def __init__(self, link: Link) -> None:
        self.link, self.holder = link, link.name
        self.stub = WorkflowJournalStub(link.channel)

    async def offer(self, method: "grpc.aio.UnaryUnaryMultiCallable[RequestT, ReplyT]", request: RequestT) -> None:
        """For a request whose loss errs on the safe side."""
        with contextlib.suppress(Failure):
            await self.link.retry(method, request)


def note_for(run_id: str, context: Mapping[str, str], note_id: str, note: Note) -> pb.RunNote:
    """One with no compensations removes the note of that id."""
    return pb.RunNote(run=scoped(run_id, context), id=note_id, content=encode(note) if note.compensations else b"")
