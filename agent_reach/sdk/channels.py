"""Opens gRPC channels, except in a process that was forked after gRPC had started.

gRPC's asyncio layer has one polling thread for the whole process, and a fork does not copy it. A child that uses gRPC
then hangs or crashes, and can write to its parent's sockets. So such a child is refused, and touches no channel or
stream, not even to close it.
"""

import os
import sys
import threading

import grpc

from agent_reach.common.failure import Code
from agent_reach.common.wire import CLIENT_OPTIONS
from agent_reach.sdk.outcome import Error, ReachError

FORKED = Error(
    Code.UNAVAILABLE,
    "This process was forked after its parent had used gRPC, which does not work across a fork.",
    "Nothing was sent. Make the first call after the fork, or start processes with multiprocessing's `spawn` method.",
)

_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_started_in: int | None = None  # the id of the process that has gRPC's threads


def is_forked() -> bool:
    return _started_in is not None and _started_in != os.getpid()


def refuse_if_forked() -> None:
    if is_forked():
        raise ReachError(FORKED)


def open_channel(address: str) -> grpc.aio.Channel:
    """Raises `ReachError` in a forked process."""
    global _started_in
    refuse_if_forked()
    is_first, _started_in = _started_in is None, os.getpid()
    if not is_first or _FORK_SUPPORT in os.environ:
        return grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
    # gRPC's own fork handlers serve only its blocking API. Beside the polling thread they abort a child, even one that
    # never uses gRPC. It reads this setting once, as it starts, and programs that this one runs must not inherit it.
    os.environ[_FORK_SUPPORT] = "0"
    try:
        return grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
    finally:
        os.environ.pop(_FORK_SUPPORT, None)


def _note_other_users() -> None:
    """Another library may have started the polling thread, which only its name gives away."""
    global _started_in
    if _started_in is None and any(thread.name.endswith("(_poll_wrapper)") for thread in threading.enumerate()):
        _started_in = os.getpid()


if sys.platform != "win32":
    os.register_at_fork(before=_note_other_users)
