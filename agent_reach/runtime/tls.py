"""When a connection between our own programs must be encrypted, and with what."""

import ipaddress
import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import grpc

CA_HELP = "The CA of the control plane's certificate, in PEM. Off loopback, the default is the system's."
PLAINTEXT_HELP = "Use no TLS off loopback, because a service mesh encrypts the traffic."

log = logging.getLogger(__name__)


def is_local(address: str) -> bool:
    """Whether HOST:PORT, or unix:PATH, stays on this machine."""
    host = urlsplit(f"//{address}").hostname or ""
    try:
        return host in ("localhost", "unix") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def channel_credentials(address: str, ca: Path | None, allow_plaintext: bool) -> grpc.ChannelCredentials | None:
    """The credentials with which to reach the control plane, or None for plaintext."""
    if ca:
        try:
            ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise ValueError(f"{ca} is not a readable CA certificate in PEM: {error}") from None
        return grpc.ssl_channel_credentials(ca.read_bytes())
    return None if allow_plaintext or is_local(address) else grpc.ssl_channel_credentials()


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        """Raises `ValueError` unless the two files belong together."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.chain, self.key, password="")
        except OSError as error:
            raise ValueError(
                f"{self.chain} and {self.key} are not a certificate and its key, in PEM: {error}"
            ) from None
        return context

    def server_credentials(self) -> grpc.ServerCredentials:
        """Each new connection gets what the files hold then. A pair that is half replaced is passed over."""
        self.context()
        served = self._read()

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            try:
                if (pair := self._read()) == served:
                    return None
                self.context()
            except (OSError, ValueError) as error:
                log.warning("Keeping the earlier certificate: %s", error)
                return None
            served = pair
            log.info("Serving the new certificate in %s", self.chain)
            return grpc.ssl_server_certificate_configuration([pair])

        return grpc.dynamic_ssl_server_credentials(
            grpc.ssl_server_certificate_configuration([served]), cast(Any, renewed)
        )

    def _read(self) -> tuple[bytes, bytes]:
        return self.key.read_bytes(), self.chain.read_bytes()
