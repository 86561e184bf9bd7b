"""Agent-Reach: the layer through which AI agents reach real systems."""

from agent_reach.common.discovery import Candidate, Resolution
from agent_reach.common.providers import Terms
from agent_reach.sdk.caller import Caller, Refused, Task
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.events import Event
from agent_reach.sdk.outcome import CallFailed, Confirmation, Error, Outcome, ReachError, Status
from agent_reach.sdk.provider import Provider
from agent_reach.sdk.sync import Client

__all__ = [
    "AsyncClient",
    "CallFailed",
    "Caller",
    "Candidate",
    "Client",
    "Confirmation",
    "Error",
    "Event",
    "Outcome",
    "Provider",
    "ReachError",
    "Refused",
    "Resolution",
    "Status",
    "Task",
    "Terms",
]
