"""The sidecar's options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from agent_reach.catalog.scalars import Duration
from agent_reach.common.defaults import SIDECAR_ADDRESS
from agent_reach.runtime import proxies
from agent_reach.runtime.logs import LogFormat
from agent_reach.runtime.tls import is_local
from sidecar.link.channel import LinkSettings


@dataclass(frozen=True)
class Settings(LinkSettings):
    """Makes one agent's calls, under the policy and limits that the control plane pushes."""

    listen: Annotated[str, "Where to serve gRPC."] = SIDECAR_ADDRESS
    socket: Annotated[Path | None, "A Unix socket on which to serve too, for its owner and group."] = None
    mcp_listen: Annotated[str, "Where to serve MCP, at /mcp."] = ""
    mcp_host: Annotated[list[str] | None, "Another name by which MCP clients reach it."] = None
    allow_remote_callers: Annotated[bool, "Listen off loopback. Whoever connects acts as this agent."] = False
    state_dir: Annotated[Path, "Where the sidecar keeps its files."] = Path(".reach/sidecar")
    audit_spool_mb: Annotated[int, "Disk for audit records that cannot be delivered yet.", Meta(ge=1)] = 256
    max_in_flight: Annotated[int, "Calls beyond this many at once are OVERLOADED.", Meta(ge=1)] = 2048
    call_memory_mb: Annotated[int, "MiB for one call's result. Calls share a quarter as much.", Meta(ge=1)] = 256
    cache_mb: Annotated[int, "MiB for cached results, and again for last good ones.", Meta(ge=1)] = 16
    script_workers: Annotated[int, "How many scripts run at once, each in a process.", Meta(ge=1)] = 4
    script_memory_mb: Annotated[int, "MiB for one script.", Meta(ge=1)] = 96
    drain_timeout: Annotated[Duration, "How long calls may finish after SIGTERM."] = Duration("25s")
    proxy: Annotated[str, proxies.PROXY_HELP] = ""
    no_proxy: Annotated[str, proxies.NO_PROXY_HELP] = proxies.NO_PROXY
    proxy_login: Annotated[list[str] | None, proxies.LOGIN_HELP] = None
    log_format: LogFormat = "text"

    def for_agent(self, address: str) -> str:
        """`address`, if the sidecar may serve its agent there."""
        if not (is_local(address) or self.allow_remote_callers):
            raise ValueError(
                f"Anyone who reached {address} could act as this agent. Listen on loopback, "
                "or pass --allow-remote-callers if the network lets only the agent in."
            )
        return address
