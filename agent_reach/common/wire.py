"""What both ends of a gRPC connection must agree on: its settings, and how the contract spells a `Failure`."""

import math
from typing import Any

from agent_reach.common.failure import Failure
from agent_reach.v1 import sidecar_pb2 as pb

MAX_MESSAGE_BYTES = 64 * 2**20  # far past every other limit, so that those give a clear outcome before gRPC gives up
DEFAULT_MESSAGE_BYTES = 4 * 2**20  # what a client takes unless it says otherwise
ANSWER_MARGIN = 1.0  # seconds past a call's own timeout for which a client waits for its answer
MESSAGE_SIZE_HEADER = "reach-max-message-bytes"
DRAINED_TRAILER = "reach-drained"
SUBSCRIBED_HEADER = "reach-subscribed"
ERROR_TRAILER = "reach-error-bin"

_SHARED: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]

CLIENT_OPTIONS = [
    *_SHARED,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits another's backoff
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
]

SERVER_OPTIONS = [
    *_SHARED,
    ("grpc.so_reuseport", 0),  # or a second server silently shares the port
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]

STATUSES = dict(pb.Status.items())
MAX_UINT32 = 2**32 - 1


def bearer(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


def error_of(failure: Failure) -> pb.Error:
    return pb.Error(
        code=failure.code,
        message=failure.message,
        suggestion=failure.suggestion,
        retryable=failure.retryable,
        retry_after_ms=min(math.ceil(failure.retry_after * 1000), MAX_UINT32),
    )


def failed(failure: Failure) -> pb.Outcome:
    return pb.Outcome(status=STATUSES[failure.status], summary=failure.message, error=error_of(failure))
