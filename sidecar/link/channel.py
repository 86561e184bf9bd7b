"""A channel to the control plane that can take up a rotated CA, while the stubs made from it stay valid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partialmethod
from pathlib import Path
from typing import Annotated, Any

import grpc

from agent_reach.catalog.scalars import Duration
from agent_reach.common.defaults import CONTROL_PLANE_ADDRESS
from agent_reach.common.wire import CLIENT_OPTIONS
from agent_reach.runtime.tls import CA_HELP, PLAINTEXT_HELP, channel_credentials


@dataclass(frozen=True)
class LinkSettings:
    """The sidecar's options for reaching the control plane."""

    token_file: Annotated[Path, "Holds the agent's token. It is read again when it changes."]
    control_plane: Annotated[str, "The control plane's address."] = CONTROL_PLANE_ADDRESS
    control_plane_ca: Annotated[Path | None, CA_HELP] = None
    allow_plaintext: Annotated[bool, PLAINTEXT_HELP] = False
    max_offline: Annotated[Duration, "How long to serve without the control plane."] = Duration("1h")


class RenewableChannel:
    def __init__(self, settings: LinkSettings) -> None:
        self._settings = settings
        self._channel = self._open()
        self._trusted = self._read_ca()

    async def renew(self) -> None:
        """Call when the control plane cannot be reached. Raises `OSError` or `ValueError` if the CA is unreadable."""
        if (ca := self._read_ca()) != self._trusted:
            old, self._channel, self._trusted = self._channel, self._open(), ca
            await old.close(grace=1)

    async def close(self) -> None:
        await self._channel.close()

    def _method(self, kind: str, *description: Any, **codecs: Any) -> Callable[..., Any]:
        method_on = cache(lambda channel: getattr(channel, kind)(*description, **codecs))
        return lambda *request, **options: method_on(self._channel)(*request, **options)

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")

    def _read_ca(self) -> bytes:
        return self._settings.control_plane_ca.read_bytes() if self._settings.control_plane_ca else b""

    def _open(self) -> grpc.aio.Channel:
        address = self._settings.control_plane
        if credentials := channel_credentials(address, self._settings.control_plane_ca, self._settings.allow_plaintext):
            return grpc.aio.secure_channel(address, credentials, CLIENT_OPTIONS)
        return grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
