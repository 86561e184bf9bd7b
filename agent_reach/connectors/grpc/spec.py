"""What a catalog says about a gRPC connector and its requests."""

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.http.spec import Tls
from agent_reach.connectors.specs import server_url


class GrpcSettings(Spec):
    url: str
    """The server, as `https://host:port` with TLS or `http://host:port` without."""
    descriptors: str
    """The services and their messages, as `reach import grpc` prints them: a descriptor set, gzipped, in base64."""
    headers: dict[str, str | int] = {}
    """Metadata to send with every request. A value may read the context, such as `{context.user}`."""
    tls: Tls = Tls()
    """PEM files on the sidecar's machine, as for HTTP. Certificates and host names are always verified."""
    proxy: str | None = None
    """The URL of an HTTP proxy, in place of the sidecar's `--proxy`."""
    max_reply_bytes: Positive = 4 * 2**20
    """The largest reply."""

    def __post_init__(self) -> None:
        url = server_url(self.url, "https", "http")
        if url.path.strip("/") or url.query or url.fragment:
            raise ValueError("A gRPC server's URL ends after its port.")
        if url.scheme == "http" and self.tls != Tls():
            raise ValueError("'tls' does nothing with http://. Write https://, or remove it.")
        if self.proxy:
            server_url(self.proxy, "http")


class GrpcRequest(Spec):
    method: str
    """A unary method, as `package.Service/Method`."""
    message: JsonObject | str = {}
    """The request's message: a map of its fields, or one placeholder for all of it."""
    headers: JsonObject = {}
    """Metadata, as a map of names to values."""
