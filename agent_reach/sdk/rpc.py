"""The SDK's only way to gRPC, which it starts on first use and keeps from a forked child.

gRPC's asyncio layer has one polling thread for the whole process, and a fork does not copy it.

- A child that uses gRPC then hangs or crashes, and can write to its parent's sockets. So a child that was forked after
  gRPC had started is refused, and touches no channel or stream, not even to close it.
- gRPC's own fork handlers serve only its blocking API. Beside the polling thread they abort a child, even one that
  never uses gRPC. So the SDK starts gRPC without them.
- Some versions of gRPC read that setting when they are imported. So gRPC is not imported with the SDK, and a program
  whose first call comes after its fork keeps the handlers for its other libraries.
"""

import contextlib
import functools
import os
import pkgutil
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agent_reach.common.failure import Code
from agent_reach.common.wire import CLIENT_OPTIONS
from agent_reach.sdk.outcome import Error, ReachError

FORKED = Error(
    Code.UNAVAILABLE,
    "This process was forked after its parent had used gRPC, which does not work across a fork.",
    "Nothing was sent. Make the first call after the fork, or start processes with multiprocessing's `spawn` method.",
)

_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_HOMES = {
    "RpcError": "grpc",
    "StatusCode": "grpc",
    "AioRpcError": "grpc.aio",
    "insecure_channel": "grpc.aio",
    "ProviderStub": "agent_reach.v1.provide_pb2_grpc",
    "SidecarStub": "agent_reach.v1.sidecar_pb2_grpc",
}
_started_in: int | None = None  # the id of the process that has gRPC's threads

if TYPE_CHECKING:
    from grpc import RpcError as RpcError
    from grpc import StatusCode as StatusCode
    from grpc.aio import AioRpcError as AioRpcError
    from grpc.aio import Channel as Channel

    from agent_reach.v1.provide_pb2_grpc import ProviderStub as ProviderStub
    from agent_reach.v1.sidecar_pb2_grpc import SidecarStub as SidecarStub
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(name)
        return _imported(name)


def is_forked() -> bool:
    return _started_in is not None and _started_in != os.getpid()


def refuse_if_forked() -> None:
    if is_forked():
        raise ReachError(FORKED)


def open_channel(address: str) -> "Channel":
    """Raises `ReachError` in a forked process."""
    global _started_in
    refuse_if_forked()
    is_first, _started_in = _started_in is None, os.getpid()
    with _without_fork_handlers() if is_first else contextlib.nullcontext():
        channel: Channel = _imported("insecure_channel")(address, CLIENT_OPTIONS)
    return channel


@functools.cache
def _imported(name: str) -> Any:
    return pkgutil.resolve_name(f"{_HOMES[name]}:{name}")


@contextlib.contextmanager
def _without_fork_handlers() -> Iterator[None]:
    """gRPC reads the setting once. The user's own stands, and programs that this one runs do not inherit ours."""
    with contextlib.ExitStack() as cleanup:
        if _FORK_SUPPORT not in os.environ:
            os.environ[_FORK_SUPPORT] = "0"
            cleanup.callback(os.environ.pop, _FORK_SUPPORT, None)
        yield


def _note_other_users() -> None:
    """Another library may have started the polling thread, which only its name gives away."""
    global _started_in
    if _started_in is None and any(thread.name.endswith("(_poll_wrapper)") for thread in threading.enumerate()):
        _started_in = os.getpid()


if sys.platform != "win32":
    os.register_at_fork(before=_note_other_users)
