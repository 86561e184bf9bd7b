"""What a Redis must be like, and how many of its replicas must confirm a write."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

OLDEST_VERSION = 7

Risk: TypeAlias = Literal["volatile-redis", "lone-primary", "split-audit"]


@dataclass(frozen=True)
class Server:
    """A Redis primary. A setting that it does not report is assumed to be right, except for persistence."""

    run_id: str = ""
    version: str = str(OLDEST_VERSION)
    is_primary: bool = True
    eviction: str = "noeviction"
    append_only: bool = False
    syncs_each_write: bool = True
    replicas: int = 0

    @classmethod
    def described_by(cls, info: Mapping[str, Any], config: Mapping[str, str]) -> "Server":
        """Reads a server from INFO, and from CONFIG GET, which hosted services turn off."""
        connected = info.get("connected_slaves", 0)
        # A replica that is still loading confirms nothing, and `redis-cli --rdb` looks like one.
        loading = sum(info.get(f"slave{number}", {}).get("state", "online") != "online" for number in range(connected))
        return cls(
            str(info.get("run_id", "")),
            str(info.get("redis_version", cls.version)),
            info.get("role") != "slave",
            info.get("maxmemory_policy", cls.eviction),
            bool(info.get("aof_enabled")),
            config.get("appendfsync", "always") == "always" and config.get("no-appendfsync-on-rewrite") != "yes",
            connected - loading,
        )


def flaws(servers: Sequence[Server], replicas: int) -> dict[str, str]:
    """What is wrong, by name, when `replicas` replicas confirm each write. A name that is a `Risk` can be accepted."""
    found = {}
    for server in servers:
        if int(server.version.partition(".")[0]) < OLDEST_VERSION:
            found["old-redis"] = (
                f"Redis is version {server.version}, and lacks commands that the control plane uses. "
                f"Upgrade it to {OLDEST_VERSION}.0 or later."
            )
        if server.eviction != "noeviction":
            found["evicting-redis"] = (
                f"Redis has maxmemory-policy {server.eviction}, and could drop claims and counters. "
                "Set it to noeviction."
            )
        if not (replicas or (server.append_only and server.syncs_each_write)):
            lack = "does not sync each write to disk" if server.append_only else "has no append-only file"
            found["volatile-redis"] = (
                f"Redis {lack} and no replica confirms its writes, so after a crash a budget could be spent twice and "
                "an action repeated. Set `appendonly yes`, `appendfsync always` and `no-appendfsync-on-rewrite no`, "
                "or add a replica. To run as it is, give --accept-risk volatile-redis."
            )
    return found


def replicas_to_wait_for(servers: Sequence[Server], usual: int, accepted: Collection[Risk]) -> int:
    """A replica that is out of reach can still be promoted, so by default its absence does not lower the count."""
    return min(usual, *(server.replicas for server in servers)) if "lone-primary" in accepted else usual
