"""What a catalog says about an MCP server and its tools."""

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.http.urls import parse_url
from agent_reach.connectors.processes import ProcessSettings
from agent_reach.connectors.specs import server_url


class McpSettings(ProcessSettings):
    command: tuple[str | int, ...] | None = None
    """The program and arguments of a server on stdio."""
    url: str | None = None
    """The address of a server on streamable HTTP."""
    headers: dict[str, str] = {}
    """Headers to send to a server on HTTP. A value may read the context, such as `{context.user}`."""
    ca_file: str | None = None
    """A private CA to trust, for a server on HTTP."""
    proxy: str | None = None
    """The URL of a proxy for a server on HTTP, in place of the sidecar's `--proxy`."""
    shared_session: bool = False
    """End users who share a credential also share one session. Set it only if the server remembers nothing of them."""
    max_sessions: Positive | None = None
    """The most sessions in each sidecar. The default is 256 on HTTP, and 4 on stdio, where each is a process."""
    max_message_bytes: Positive = 16 << 20
    """The largest message from the server."""

    def __post_init__(self) -> None:
        self.exactly_one_of("command", "url")
        if self.url is None:
            if not self.command:
                raise ValueError("`command` is a list: the program, then its arguments.")
            if self.headers or self.ca_file or self.proxy:
                raise ValueError("`headers`, `ca_file` and `proxy` go with `url`, not with `command`.")
            return
        server_url(self.url, "http", "https")
        if self.proxy:
            parse_url(self.proxy, "proxy")
        if self.cwd or self.env or self.credential_env:
            raise ValueError("`cwd`, `env` and `credential_env` go with `command`, not with `url`.")
        check_headers(self.headers)


class McpRequest(Spec):
    tool: str
    """The tool's name on the server."""
    pin: str | None = None
    """A digest of the tool's definition as you reviewed it."""
    arguments: JsonObject | None = None
    """A template for the tool's arguments, such as `{owner: acme, id: "{id}"}`. By default every parameter is
    passed."""
    atomic: bool = False
    """An error from the tool means that the tool did nothing."""
