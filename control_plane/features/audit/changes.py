"""The audit record of a change that an operator made, or tried to make."""

import secrets
import time
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.core.audit.record import CHANGE, Record
from agent_reach.runtime.tokens import Identity
from control_plane.state.rpc import Refusal

CHANGE_PREFIX = "admin."
_MAX_TEXT = 500
_MAX_ITEMS = 100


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
