"""How a command reaches the control plane."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import grpc
import typer

from agent_reach.cli.dev.session import running_session
from agent_reach.common.defaults import CONTROL_PLANE_ADDRESS
from agent_reach.common.wire import CLIENT_OPTIONS, bearer
from agent_reach.runtime.tls import CA_HELP, PLAINTEXT_HELP, channel_credentials

StubT = TypeVar("StubT")

ControlPlane = Annotated[
    str | None, typer.Option(help="The control plane's address. Needs REACH_TOKEN.", show_default=CONTROL_PLANE_ADDRESS)
]

_tls: dict[str, Any] = {}


class _Authorizer(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
    def __init__(self, token: str) -> None:
        self._metadata = bearer(token)

    def intercept_unary_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=self._metadata), request)

    def intercept_unary_stream(self, continuation: Any, details: Any, request: Any) -> Any:
        return self.intercept_unary_unary(continuation, details, request)


def add_tls_options(command: Any) -> None:
    """Adds the TLS options to a command that has `--control-plane`, so that no command has to pass them along."""
    if any(option.name == "control_plane" for option in command.params):
        command.params += _tls_options()


@cache
def _tls_options() -> list[Any]:
    def remember(option: typer.CallbackParam, value: Any) -> None:
        _tls[str(option.name)] = value

    app, unpassed = typer.Typer(add_completion=False), partial(typer.Option, expose_value=False, callback=remember)

    @app.command()
    def declare(
        control_plane_ca: Annotated[Path | None, unpassed(help=CA_HELP)] = None,
        allow_plaintext: Annotated[bool, unpassed("--allow-plaintext", help=PLAINTEXT_HELP)] = False,
    ) -> None: ...

    return list(typer.main.get_command(app).params)


def _channel(address: str) -> grpc.Channel:
    ca = _tls.get("control_plane_ca")
    if credentials := channel_credentials(address, Path(ca) if ca else None, bool(_tls.get("allow_plaintext"))):
        return grpc.secure_channel(address, credentials, CLIENT_OPTIONS)
    return grpc.insecure_channel(address, CLIENT_OPTIONS)


def has_access() -> bool:
    """Whether `control` has a token to use."""
    return bool(os.environ.get("REACH_TOKEN", "").strip() or running_session())


@contextmanager
def control(address: str | None, stub: Callable[[grpc.Channel], StubT]) -> Iterator[StubT]:
    """A stub that carries the token. A failed RPC ends the command with its message."""
    token = os.environ.get("REACH_TOKEN", "").strip()
    # The token of `reach dev` goes to its own control plane only.
    if not token and (dev := running_session()) and address in (None, dev.control_plane):
        address, token = dev.control_plane, dev.token
    address = address or CONTROL_PLANE_ADDRESS
    if not token:
        sys.exit("REACH_TOKEN is not set, and no `reach dev` runs here. Make a token with: reach token --admin")
    with _channel(address) as channel:
        try:
            yield stub(grpc.intercept_channel(channel, _Authorizer(token)))
        except grpc.RpcError as error:
            unreachable = error.code() is grpc.StatusCode.UNAVAILABLE
            sys.exit(
                f"The control plane at {address} is unavailable: {error.details()}" if unreachable else error.details()
            )
