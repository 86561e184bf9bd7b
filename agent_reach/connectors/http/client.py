"""One exchange with a server. This is the only module that sends with pyreqwest.

- Nothing is sent twice, no redirect is followed, no cookie is kept, and `HTTPS_PROXY` is not read.
- The library raises `ConnectError` for a lost reply too, so only its cause proves that a request never left.
- A request that meets a connection as the server closes it is lost without such proof. So one that must not be lost
  takes a connection from a second pool, which keeps none for as long as a server's shortest idle time-out.
- Its messages quote the URL, which may hold a credential, so none of those is passed on.
"""

import ssl
from collections.abc import Iterator, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import DecodeError, DetailedPyreqwestError, RequestError
from pyreqwest.proxy import ProxyBuilder
from pyreqwest.response import Response

from agent_reach.common.failure import Effect, Failure
from agent_reach.connectors.http.spec import HttpSettings
from agent_reach.connectors.keeping import FRESH_FOR
from agent_reach.runtime.memory import reserve_to_read
from agent_reach.runtime.proxies import proxy_for

if TYPE_CHECKING:
    from agent_reach.connectors.http.self_signed import Head, OpenSslPool

CONNECT_TIMEOUT = timedelta(seconds=5)
IDLE_TIMEOUT = timedelta(seconds=50)  # under the minute after which many load balancers forget a connection


class _Buffering(NamedTuple):
    first: int  # bytes of a reply that are read before any memory is reserved
    ahead: int  # bytes that the library buffers of a reply that waits, as measured


# A larger first read is quicker, and affordable while few requests are under way.
_FOR_FEW, _FOR_MANY, _FEW = _Buffering(2**16, 900_000), _Buffering(2**12, 250_000), 48


class NeverSentError(Exception):
    """The request provably did not leave."""


class NoReplyError(Exception):
    """The request may have arrived."""


class Received(msgspec.Struct):
    status: int
    response: "Response | Head"
    data: bytes  # decompressed, and cut one byte past the size limit

    def header(self, name: str) -> str:
        try:
            return ", ".join(self.response.get_header_all(name))
        except ValueError:  # the library gives only ASCII values, and an error in another script must not read as none
            return "[not ASCII]"

    def header_names(self) -> Iterator[str]:
        return iter(dict.fromkeys(self.response.headers))


class HttpClient:
    """Pools of connections, each opened on first use."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._read_limit = settings.max_reply_bytes + 1
        self._pools: dict[bool, Client | OpenSslPool] = {}  # by whether its connections are fresh
        self._running = 0

    async def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
        *,
        fresh: bool = False,
        effect_of_success: Effect = Effect.UNKNOWN,
    ) -> Received:
        """Raises `Failure` if there is no memory for the body, with `effect_of_success` if the status is 2xx."""
        if timeout <= 0:
            raise NeverSentError("no time was left")
        pool = self._pools.get(fresh) or self._open(fresh)
        if not isinstance(pool, Client):
            try:
                head, data = await pool.exchange(method, url, headers, body, timeout, self._read_limit)
            except OSError as error:
                kind = NeverSentError if isinstance(error, ConnectionRefusedError) else NoReplyError
                raise kind(str(error) or "timed out") from None
            return Received(head.status, head, data)
        buffering = _FOR_FEW if self._running < _FEW else _FOR_MANY
        try:
            builder = pool.request(method, url).headers(headers).timeout(timedelta(0, timeout))
            builder = builder.streamed_read_buffer_limit(buffering.first)
            request = (builder if body is None else builder.body_bytes(body)).build_streamed()
        except ValueError:
            raise NeverSentError("its URL or a header cannot be sent") from None
        self._running += 1
        try:
            async with request as response:
                start = await response.body_reader.read(min(self._read_limit, buffering.first))
                data = start.to_bytes() if start else b""
                if len(data) >= buffering.first:
                    data = await self._read_rest(response, data, buffering.ahead)
        except Failure as failure:
            failure.effect = effect_of_success if 200 <= response.status < 300 else Effect.UNKNOWN
            raise
        except DecodeError as error:
            raise NoReplyError(_reason(error)) from None
        except RequestError as error:
            never_sent = "client error (Connect)" in _causes(error)
            raise (NeverSentError if never_sent else NoReplyError)(_reason(error)) from None
        finally:
            self._running -= 1
        return Received(response.status, response, data)

    async def _read_rest(self, response: Response, start: bytes, ahead: int) -> bytes:
        """While this waits for memory, the rest of the body stays with the server."""
        pieces, size = [start], len(start)
        declared = response.get_header("content-length") or ""
        step = int(declared) - size + 1 if declared.isdecimal() and int(declared) >= size else _FOR_FEW.first
        while step := min(step, self._read_limit - size):
            await reserve_to_read(step, buffered=min(3 * step, ahead) if declared else ahead)
            piece = await response.body_reader.read(step)
            if piece:
                pieces.append(piece.to_bytes())
            if not piece or len(piece) < step:
                break
            step = size = size + step
        return b"".join(pieces)

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    def _open(self, fresh: bool) -> "Client | OpenSslPool":
        tls, url = self._settings.tls, self._settings.base_url
        proxy = proxy_for(url, self._settings.proxy)
        builder = ClientBuilder().http1_only().follow_redirects(False).no_proxy().user_agent("agent-reach")
        idle_timeout = timedelta(seconds=FRESH_FOR) if fresh else IDLE_TIMEOUT
        builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(idle_timeout)
        try:
            if tls.ca_file and _names_the_server(tls.ca_file, url):
                from agent_reach.connectors.http.self_signed import OpenSslPool

                self._pools[fresh] = OpenSslPool(tls, proxy, CONNECT_TIMEOUT, idle_timeout)
                return self._pools[fresh]
            if proxy:
                builder = builder.proxy(ProxyBuilder.all(proxy))
            if tls.ca_file:
                builder = builder.add_root_certificate_pem(Path(tls.ca_file).read_bytes())
            if identity := [Path(file).read_bytes() for file in (tls.certificate_file, tls.key_file) if file]:
                builder = builder.identity_pem(b"\n".join(identity))
            self._pools[fresh] = builder.build()
        except (ValueError, ssl.SSLError):
            raise NeverSentError("its tls files are not a PEM certificate and an unencrypted key") from None
        except OSError as error:
            file = error.filename or "its tls files"
            raise NeverSentError(f"the sidecar cannot read {file} ({error.strerror})") from None
        return self._pools[fresh]


def _names_the_server(ca_file: str, url: str) -> bool:
    """Whether one of the authorities in the file is the server's own certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=Path(ca_file).read_bytes().decode("ascii", "ignore"))
    authorities: list[Any] = context.get_ca_certs()
    names = [name for each in authorities for _, name in each.get("subjectAltName", ())]
    names += [name for each in authorities for part in each["subject"] for key, name in part if key == "commonName"]
    return any(fnmatchcase(urlsplit(url).hostname or "", str(name).lower()) for name in names)


def _causes(error: DetailedPyreqwestError) -> list[str]:
    return [cause["message"] for cause in error.details["causes"] or ()]


def _reason(error: RequestError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return next((cause for cause in reversed(_causes(error)) if "://" not in cause), error.message)
