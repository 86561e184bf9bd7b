"""A channel to a gRPC server.

- gRPC sends nothing twice: its retries are off, the transparent ones too, and DNS cannot supply a policy for them.
- A channel is lent only once it has reached the server. That is the one proof that a failed request never left.
- A channel that has lost its connection is replaced, so no call waits out gRPC's back-off for a server that is back.
"""

import re
import ssl
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import grpc

from agent_reach.connectors.grpc.spec import GrpcSettings
from agent_reach.connectors.http.client import CONNECT_TIMEOUT
from agent_reach.connectors.http.spec import Tls
from agent_reach.runtime.proxies import proxy_for

_HEALTH_CHECK = "grpc.health.v1.Health/Check"


class Channel:
    def __init__(self, settings: GrpcSettings) -> None:
        url = urlsplit(settings.url)
        port = "" if url.port else ":443" if url.scheme == "https" else ":80"
        target = f"dns:///{url.netloc}{port}"  # without a scheme, a host named `unix` would be a socket's path
        proxy = proxy_for(settings.url, settings.proxy)
        options = [
            ("grpc.enable_retries", 0),
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_receive_message_length", min(settings.max_reply_bytes, 2**31 - 1)),
            ("grpc.primary_user_agent", "agent-reach"),
            ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
        ]
        self.aio = (
            grpc.aio.secure_channel(target, _credentials(settings.tls), options)
            if url.scheme == "https"
            else grpc.aio.insecure_channel(target, options)
        )

    @classmethod
    async def open(cls, settings: GrpcSettings) -> Self:
        """Raises `OSError`, with the cause."""
        channel = cls(settings)
        try:
            await channel.ping()
        except BaseException:
            await channel.close()
            raise
        return channel

    def call(
        self, method: str, request: bytes, timeout: float, metadata: grpc.aio.Metadata | None = None
    ) -> "grpc.aio.UnaryUnaryCall[bytes, bytes]":
        unary: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.aio.unary_unary(f"/{method}")
        return unary(request, timeout=timeout, metadata=metadata)

    async def ping(self) -> None:
        """Any answer will do, so the server needs no health service."""
        try:
            await self.call(_HEALTH_CHECK, b"", CONNECT_TIMEOUT.total_seconds())
        except grpc.aio.AioRpcError as error:
            if not self.is_usable():
                raise ConnectionError(_cause(error)) from None

    def is_usable(self) -> bool:
        return self.aio.get_state() is grpc.ChannelConnectivity.READY

    async def close(self) -> None:
        await self.aio.close()


def _cause(error: grpc.aio.AioRpcError) -> str:
    if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return "the time to connect ran out"
    cause = re.sub(r"^.*last error: (\w+: )?(ipv[46]:\S+ )?|: OK$", "", error.details() or "")
    # With TLS 1.3, a server's refusal of the client comes after the handshake, and gRPC reports it as corruption.
    return "the server refused the client's certificate, or wants one" if "TSI_DATA_CORRUPTED" in cause else cause


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    # gRPC would trust only the authorities that it ships with, and not the system's.
    system = ssl.get_default_verify_paths().cafile
    roots = b"\n".join(_read(file) for file in (system, tls.ca_file) if file)
    certificate = _read(tls.certificate_file) if tls.certificate_file else None
    key = _read(tls.key_file) if tls.key_file else certificate
    return grpc.ssl_channel_credentials(roots or None, certificate and key, certificate)


def _read(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise OSError(f"{file} cannot be read ({error.strerror})") from None
