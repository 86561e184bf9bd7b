"""Who a request says it is for, in its headers or its `_meta`.

Headers and `reach mcp`'s options win over `_meta`, because whoever configured the connection set them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import msgspec

from agent_reach.adapters.dispatcher import Caller
from agent_reach.common.failure import Code, Failure

CALL_ID = "agent-reach/call-id"
_META = {
    "agent-reach/run-id": "run_id",
    "agent-reach/context": "context",
    "agent-reach/user-token": "user_token",
    "agent-reach/credentials": "credentials",
    "agent-reach/run-budget": "run_budget",
    "agent-reach/user-request": "user_request",
    "traceparent": "traceparent",
}
_HEADERS = {
    b"reach-run-id": "run_id",
    b"reach-context": "context",
    b"reach-user-token": "user_token",
    b"reach-credentials": "credentials",
    b"reach-run-budget": "run_budget",
    b"reach-user-request": "user_request",
    b"traceparent": "traceparent",
}
_MAPS = {"context": '{"user": "u-7"}', "credentials": '{"github": "TOKEN"}'}  # each with an example


def in_headers(headers: Iterable[tuple[bytes, bytes]]) -> Caller:
    """Raises `Failure`."""
    found: dict[str, Any] = {}
    for header, value in headers:
        if (field := _HEADERS.get(header)) is None:
            continue
        label = f"The header {header.decode().title()}"
        if field in found:
            raise _mistake(f"{label} was sent twice.")
        try:
            found[field] = msgspec.json.decode(value, type=dict[str, str]) if field in _MAPS else value.decode()
        except ValueError:
            raise _malformed(label, field) from None
    return cast(Caller, found)


def caller_of(meta: Mapping[str, Any], configured: Caller) -> Caller:
    """Raises `Failure`."""
    found: dict[str, Any] = {}
    for key, field in _META.items():
        if meta.get(key) is not None:
            try:
                found[field] = msgspec.convert(meta[key], dict[str, str] if field in _MAPS else str)
            except ValueError:
                raise _malformed(f"{key} in _meta", field) from None
    context = {**found.get("context", {}), **configured.get("context", {})}
    return cast(Caller, found | {field: value for field, value in configured.items() if value} | {"context": context})


def _malformed(label: str, field: str) -> Failure:
    wanted = f"a JSON object of texts, such as {_MAPS[field]}" if field in _MAPS else "text"
    return _mistake(f"{label} must be {wanted}.")


def _mistake(message: str) -> Failure:
    return Failure(Code.INVALID_PARAMS, message, "The agent's code must correct that. Nothing was sent.")
