"""The form in which an action's outcome is stored. A sidecar writes it, and the control plane may evict its data."""

import msgspec


class StoredOutcome(msgspec.Struct, array_like=True):
    access_label: str  # of the data; see `policy.end_users`
    data: bytes | None  # None if the data was too large to keep
    text: str  # the summary, or the failure's message
    source: str = ""
    degraded: bool = False
    next_steps: tuple[str, ...] = ()
    code: str = ""
    suggestion: str = ""


decode = msgspec.msgpack.Decoder(StoredOutcome).decode
encode = msgspec.msgpack.encode

_MAX_SUGGESTION_LENGTH = 300


def without_data(outcome: bytes) -> bytes:
    """The outcome, cut down to how the action ended. Empty if `outcome` cannot be read."""
    try:
        whole = decode(outcome)
    except ValueError:
        return b""
    suggestion = whole.suggestion[:_MAX_SUGGESTION_LENGTH]
    return encode(StoredOutcome(whole.access_label, None, "", whole.source, code=whole.code, suggestion=suggestion))
