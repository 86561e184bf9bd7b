"""What a caller passes: a call's options, and its values as the contract's fields.

A value that would change on the way is refused.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import TypeAlias, TypedDict

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import invalid_params
from agent_reach.common.wire import MAX_UINT32
from agent_reach.sdk.confirmations import Confirm

Amount: TypeAlias = Decimal | float | str


def params_text(params: Json) -> str:
    """Text is taken to be JSON already. Raises `Failure` for NaN or infinity, which JSON cannot spell."""
    if isinstance(params, str):
        return params
    params = {} if params is None else dict(params) if isinstance(params, Mapping) else params
    # msgspec writes such a float as null. It refuses such a Decimal, or before 0.23 writes its name.
    with suppress(ValueError):
        text = exact_json.dumps(params)
        if "null" not in text and "NaN" not in text and "Infinity" not in text:
            return text
    _check_finite(msgspec.to_builtins(params, builtin_types=(Decimal,)), "")
    return exact_json.dumps(params)


def _check_finite(value: Json, place: str) -> None:
    if isinstance(value, dict):
        for key, member in value.items():
            _check_finite(member, f"{place}.{key}" if place else str(key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            _check_finite(item, f"{place}[{index}]")
    elif isinstance(value, (float, Decimal)) and not Decimal(value).is_finite():
        raise invalid_params(f"{place}: expected a finite number, got {value}.")


def milliseconds(timeout: float) -> int:
    if not 0 <= timeout <= MAX_UINT32 // 1000:
        raise ValueError(f"`timeout` is seconds, up to {MAX_UINT32 // 1000:,}, or 0 for the default. Got {timeout}.")
    return math.ceil(timeout * 1000)


def check_count(option: str, count: int | None) -> None:
    if count and not 0 <= count <= MAX_UINT32:
        raise ValueError(f"`{option}` is a count, up to {MAX_UINT32:,}, or 0 for the default. Got {count}.")


class CallOptions(TypedDict, total=False):
    """Each means what it does in `Call`, in sidecar.proto."""

    timeout: float  # seconds
    idempotency_key: str
    derived_key: bool
    brief: bool
    repeat: bool
    run_id: str
    run_budget: Amount
    context: Mapping[str, str]
    traceparent: str
    max_tokens: int
    full: bool
    user_token: str
    credentials: Mapping[str, str]
    user_request: str
    intent: str
    confirm: Confirm | None  # asks the end user about a call that waits for them


class SubscribeOptions(TypedDict, total=False):
    """Each means what it does in `SubscribeRequest`, in sidecar.proto."""

    consumer: str
    from_now: bool
    user_token: str | Callable[[], str]  # a function gives the current one, so that the stream outlasts each
    context: Mapping[str, str]
    max_tokens: int


def merge_options(bound: CallOptions, options: CallOptions) -> CallOptions:
    merged = bound | options
    if "context" in bound and "context" in options:
        merged["context"] = {**bound["context"], **options["context"]}
    return merged
