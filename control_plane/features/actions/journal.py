"""Moves actions' audit records from Redis to SQL, once each, and keeps the inbox in step with them."""

import secrets
from collections import defaultdict

from redis.asyncio import Redis

from agent_reach.common import exact_json
from agent_reach.core.audit.record import SEQUEL, Record
from control_plane.features.actions import keyspace
from control_plane.features.actions.claims import Claims
from control_plane.features.actions.entries import Entry
from control_plane.features.actions.settlements import public_id
from control_plane.features.audit.log import AuditLog
from control_plane.features.audit.readable import parsed
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.state.redis import load_script
from control_plane.state.seal import Seal

PAGE = 1000
NOTICE_KIND = "unknown_outcome"
_CHANGE = b"change"


async def journal_change(redis: Redis, seal: Seal, operator: str, change: Record) -> None:
    """Queues the record of an operator's change, while the audit database does not take it."""
    event = b"prompt" if seal.writes_format_1() else _CHANGE  # format 1 would read _CHANGE as a late reply
    await redis.rpush(keyspace.JOURNAL, b"%b - %b" % (event, Entry(operator, change).encode(seal)))


class Journal:
    def __init__(self, redis: Redis, audit: AuditLog, inbox: Inbox, seal: Seal) -> None:
        self._audit, self._inbox, self._seal = audit, inbox, seal
        self._claims = Claims(redis)
        self._page = load_script(redis, __file__, "page.lua")

    async def drain(self) -> None:
        keys = [keyspace.JOURNAL, keyspace.JOURNAL_PAGE]
        while page := await self._page(keys, ["", secrets.token_hex(12), PAGE]):
            name, lines = page
            await self._store(name.decode(), lines)
            await self._page(keys, [name, secrets.token_hex(12), PAGE])
            if len(lines) < PAGE:
                return

    async def _store(self, page: str, lines: list[bytes]) -> None:
        records: dict[str, list[Record]] = defaultdict(list)
        for line in lines:
            event, action_id, stored = line.split(b" ", 2)
            entry = Entry.decode(stored, self._seal)
            if event == _CHANGE and entry:  # the database may have it already, so it keeps its own batch id
                await self._audit.append(entry.agent, entry.record.trace_id, [entry.record])
                continue
            if event != b"prompt":
                await self._follow_up(event, action_id.decode(), entry)
            if entry:
                records[entry.agent].append(entry.record)
        for agent, of_agent in records.items():
            await self._audit.append(agent, page, of_agent)

    async def _follow_up(self, event: bytes, action_id: str, entry: Entry | None) -> None:
        if event == b"settled":
            await self._inbox.dismiss(notice_id(NOTICE_KIND, action_id))
        if entry is None:
            return
        record = entry.record
        details = {"action": action_id, **parsed(record.details)}
        if event == b"unknown":
            held = await self._claims.read(action_id)
            named = public_id(held[0].attempt, await self._claims.settlements.of(action_id)) if held else action_id
            message = (
                f"{record.capability}, called by {entry.agent}, may or may not have taken effect. "
                f"Find out, then run: reach actions settle {named} --applied (or --not-applied)"
            )
            await self._inbox.post(NOTICE_KIND, action_id, message, caused_by=entry.agent)
        else:
            if event == b"unclaimed":
                message = (
                    f"{record.capability}, called by {entry.agent}, took effect after its claim was freed or lost, so "
                    f"it may have been repeated. Its trace is {record.trace_id}."
                )
                await self._inbox.post("late_effect", action_id, message, caused_by=entry.agent)
            details.setdefault("settled_by", "a late reply")
            record.kind, record.cost_micros = SEQUEL, 0  # the record of its unknown outcome has the cost
        record.details = exact_json.dumps(details)
