"""What a catalog says about an MCP server and its tools."""

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.http.fields import check_headers
from agent_reach.connectors.processes import ProcessSettings
from agent_reach.connectors.specs import server_url


class McpSettings(ProcessSettings):
    command: tuple[str | int, ...] | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    ca_file: str | None = None
    max_message_bytes: Positive = 16 << 20

    def __post_init__(self) -> None:
        self.exactly_one_of("command", "url")
        if self.url is None:
            if not self.command:
                raise ValueError("`command` is a list: the program, then its arguments.")
            if self.headers or self.ca_file:
                raise ValueError("`headers` and `ca_file` go with `url`, not with `command`.")
            return
        server_url(self.url, "http", "https")
        if self.cwd or self.env or self.credential_env:
            raise ValueError("`cwd`, `env` and `credential_env` go with `command`, not with `url`.")
        check_headers(self.headers)


class McpRequest(Spec):
    tool: str
    pin: str | None = None  # the digest of the definition that was reviewed
    arguments: JsonObject | None = None  # by default, every parameter under its own name
    atomic: bool = False  # an error from the tool means that nothing was done
