"""The `Audit` and `Reports` services."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc
import msgspec
import sqlalchemy as sa
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.core.audit.record import Record, gap_notice, is_gap
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit import search
from control_plane.features.audit.advice import advise
from control_plane.features.audit.database import Rows
from control_plane.features.audit.log import AuditLog
from control_plane.features.audit.readable import parsed
from control_plane.features.audit.report import report
from control_plane.features.audit.sequels import described
from control_plane.features.audit.tally import DAY
from control_plane.features.audit.tree import tree_of
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry.registry import Registry
from control_plane.features.resolve.coverage import Coverage
from control_plane.state.rpc import Refusal, allow

_batch_decoder = msgspec.json.Decoder(list[Record])


class AuditService:
    def __init__(self, log: AuditLog, inbox: Inbox) -> None:
        self._log, self._engine, self._inbox = log, log.store.engine, inbox

    @allow(Role.AGENT)
    async def append(self, request: pb.AuditBatch, caller: Identity) -> pb.AuditReceipt:
        try:
            records = _batch_decoder.decode(request.records)
        except ValueError as error:
            raise Refusal(f"The records are malformed: {error}") from None
        if records:
            await self._log.append(caller.name, request.id, records)
        if gaps := list(filter(is_gap, records)):
            subject, message = gap_notice(parsed(gaps[-1].details))
            with suppress(RedisError):  # the record stands, and a Redis that is away must not hold up the audit
                await self._inbox.post_for_sidecar("audit", subject, message, caller.name)
        return pb.AuditReceipt()

    @allow(*READERS)
    async def search(self, request: pb.AuditQuery, caller: Identity) -> AsyncIterator[pb.AuditPage]:
        found = search.export(self._engine, await self._understood(request))
        pages = (pb.AuditPage(records_json=_texts(self._engine, rows)) for rows in found)
        while (page := await self._log.read(next, pages, None)) is not None:
            yield page

    @allow(*READERS)
    async def browse(self, request: pb.AuditQuery, caller: Identity) -> pb.AuditPage:
        return await self._log.read(_page, self._engine, await self._understood(request))

    @allow(*READERS)
    async def get_record(self, request: pb.AuditRecordId, caller: Identity) -> pb.AuditRecord:
        for text in await self._log.read(lambda: _texts(self._engine, search.by_id(self._engine, request.id))):
            return pb.AuditRecord(record_json=text)
        raise Refusal(f"There is no audit record {request.id}.", grpc.StatusCode.NOT_FOUND)

    @allow(*READERS)
    async def trace(self, request: pb.TraceRequest, caller: Identity) -> pb.CallTree:
        if request.id and (tree := await self._log.read(tree_of, self._engine, request)).nodes:
            return tree
        message = f"No recorded call has the run id or trace id {exact_json.preview(request.id)}."
        raise Refusal(message, grpc.StatusCode.NOT_FOUND)

    async def _understood(self, query: pb.AuditQuery) -> pb.AuditQuery:
        if len(query.text) > search.MAX_SOUGHT:
            raise Refusal(f"The text to search for is at most {search.MAX_SOUGHT:,} characters.")
        query.capability = await self._log.pattern_for(query.capability)
        return query


class ReportsService:
    def __init__(self, log: AuditLog, registry: Registry, coverage: Coverage) -> None:
        self._log, self._store, self._registry, self._coverage = log, log.store, registry, coverage

    @allow(*READERS)
    async def report(self, request: pb.ReportRequest, caller: Identity) -> pb.CallReport:
        await self._log.fold()
        request.capability, now = await self._log.pattern_for(request.capability), self._store.now_us
        made = await self._log.read(report, self._store, request)
        for agent in self._registry.current.catalog.agents:
            if request.agent in ("", agent):
                coverage = await self._coverage.of(agent, now // DAY - made.since_us // DAY + 1)
                made.coverage.extend([coverage] if coverage.asked else [])
        return made

    @allow(*READERS)
    async def advise(self, request: pb.ReportRequest, caller: Identity) -> pb.Advice:
        await self._log.fold()
        request.capability = await self._log.pattern_for(request.capability)
        return await self._log.read(advise, self._store, request, self._registry.current.catalog)


def _page(engine: sa.Engine, query: pb.AuditQuery) -> pb.AuditPage:
    cursor = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", query.cursor)
    if query.cursor and not cursor:
        raise Refusal("The cursor is not one that a page gave.")
    rows, place = search.browse(engine, query, (int(cursor[1]), int(cursor[2])) if cursor else None)
    page = pb.AuditPage(records_json=_texts(engine, rows))
    if place:
        page.next_cursor, page.searched_to_us = f"{place[0]}-{place[1]}", place[0]
    return page


def _texts(engine: sa.Engine, rows: Rows) -> list[str]:
    return list(map(exact_json.dumps, described(engine, rows)))
