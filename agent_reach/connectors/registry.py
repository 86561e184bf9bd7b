"""Creates connectors by their kind, and compiles their requests. A class is imported only when a catalog uses it."""

import functools
import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from msgspec.structs import replace

from agent_reach.catalog.model import Capability, ConnectorSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Failure
from agent_reach.common.problems import CatalogError, problems_of
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.core.params.mapping import Outbound
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply

ENTRY_POINT_GROUP = "agent_reach.connectors"

_BUILT_IN = {
    "http": "agent_reach.connectors.http.connector:HttpConnector",
    "grpc": "agent_reach.connectors.grpc.connector:GrpcConnector",
    "sql": "agent_reach.connectors.sql.connector:SqlConnector",
    "files": "agent_reach.connectors.files.connector:FilesConnector",
    "documents": "agent_reach.connectors.documents.connector:DocumentsConnector",
    "command": "agent_reach.connectors.command.connector:CommandConnector",
    "nats": "agent_reach.connectors.nats.connector:NatsConnector",
    "websocket": "agent_reach.connectors.websocket.connector:WebSocketConnector",
    "webhook": "agent_reach.connectors.webhook:WebhookConnector",
    "mcp": "agent_reach.connectors.mcp.connector:McpConnector",
    "a2a": "agent_reach.connectors.a2a.connector:A2aConnector",
    "provider": "agent_reach.connectors.provider:ProviderConnector",
}


@functools.cache
def connector_kinds() -> Mapping[str, str]:
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)} | _BUILT_IN


def connector_type(kind: str) -> type[Connector[Any, Any]]:
    try:
        return pkgutil.resolve_name(connector_kinds()[kind])  # type: ignore[no-any-return]
    except ImportError as error:
        raise ValueError(f"The {kind} connector needs {error.name}, which is not installed.") from None


def create_connector(name: str, spec: ConnectorSpec) -> Connector[Any, Any]:
    return connector_type(spec.kind)(name, spec.settings)


def prepare_request(connector: Connector[Any, Any], capability: Capability) -> Send:
    """Compiles a capability's request. Raises `CatalogError`, with places counted from the capability."""
    try:
        send = connector.prepare(capability, parse(connector.Request, capability.request))
    except ValueError as error:
        raise CatalogError(*problems_of(error, "request")) from None
    return (
        _under_rules(send, ResponseClassifier(connector.name, capability.response))
        if capability.response.errors
        else send
    )


def _under_rules(send: Send, classifier: ResponseClassifier) -> Send:
    """A connector raises for an error that is one in its protocol, and `response.errors` applies to those too."""

    async def send_under_rules(attempt: Attempt) -> Reply:
        try:
            return await send(attempt)
        except Failure as failure:
            if failure.reply:
                classifier.by_the_rules(failure, failure.reply)
            raise

    return send_under_rules


def mapped(capability: Capability, send: Send) -> Send:
    """Parameters are mapped as they enter a connector, so policy, keys, caches and audit all see the agent's words."""
    if not (capability.mapping and (outbound := Outbound(capability))):
        return send
    return lambda attempt: send(replace(attempt, scope=outbound.apply(dict(attempt.scope))))
