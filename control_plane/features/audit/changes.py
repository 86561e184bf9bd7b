"""Records each change that an operator made, or tried to make."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.core.audit.record import CHANGE, Record
from agent_reach.runtime.tokens import Identity
from control_plane.features.audit.log import AuditLog
from control_plane.state.rpc import Refusal

CHANGE_PREFIX = "admin."
STORE_TIMEOUT = 2.0
_MAX_TEXT = 500
_MAX_ITEMS = 100


class ChangeRecorder:
    """`defer` takes an operator's name and a record, and keeps them in Redis until the database is back."""

    def __init__(self, log: AuditLog, defer: Callable[[str, Record], Awaitable[None]], background: Background) -> None:
        self._log, self._defer, self._background = log, defer, background

    async def record(self, caller: Identity, method: str, request: Message, outcome: Any) -> None:
        """The change has been made, so its operator is not kept waiting for a database that is away."""
        record = change_record(caller, method, request, outcome)
        storing = self._background.spawn(self._store(caller.holder, record))
        await asyncio.wait([storing], timeout=STORE_TIMEOUT)
        if not storing.done():
            with suppress(RedisError):  # this replica then goes on trying by itself
                await self._defer(caller.holder, record)
                storing.cancel()

    async def _store(self, operator: str, record: Record) -> None:
        while True:
            with suppress(Refusal):
                return await self._log.append(operator, record.trace_id, [record])
            await asyncio.sleep(1)


def change_record(caller: Identity, method: str, request: Message, outcome: Message | Exception) -> Record:
    details: JsonObject = {"role": caller.role.value, "token_id": caller.token_id}
    status, code = "STATUS_OK", ""
    if isinstance(outcome, Refusal):
        status, code, details["message"] = "STATUS_DENIED", outcome.code.name, str(outcome)
    elif isinstance(outcome, Exception):
        status, code = "STATUS_ERROR", type(outcome).__name__
    else:
        details["reply"] = _described(outcome)
        if details["reply"].get("problems"):
            status, code = "STATUS_DENIED", "INVALID_ARGUMENT"
    return Record(
        time_us=time.time_ns() // 1000,
        run_id="",
        capability=CHANGE_PREFIX + method,
        status=status,
        code=code,
        cost_micros=0,
        latency_us=0,
        trace_id=secrets.token_hex(16),
        params=exact_json.dumps(_described(request)),
        context="",
        details=exact_json.dumps(details),
        kind=CHANGE,
    )


def _described(message: Message) -> Any:
    fields = MessageToDict(message, preserving_proto_field_name=True)
    fields |= {field.name: MASK for field, _ in message.ListFields() if field.GetOptions().debug_redact}
    return _bounded(SecretParams().masked(fields))


def _bounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bounded(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_bounded(item) for item in value[:_MAX_ITEMS]]
    return f"{value[:_MAX_TEXT]}…" if isinstance(value, str) and len(value) > _MAX_TEXT else value
