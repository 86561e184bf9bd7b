"""The connector that stands for an agent's processes. The sidecar sends in its place, through the control plane."""

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.schemas import Schema
from agent_reach.common.problems import CatalogError, problems_of
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.core.providers import CONNECTOR_PREFIX
from agent_reach.replies.reply import Reply


class ProviderSettings(Spec):
    """The control plane makes this connector when an agent registers. A catalog file cannot declare one."""


class TaskSpec(Spec):
    output: JsonObject = {}
    stateful: bool = False  # an instance remembers a run's earlier tasks


class ProviderRequest(Spec):
    task: TaskSpec | None = None  # unset for a function


class ProviderConnector(Connector[ProviderSettings, ProviderRequest]):
    Settings = ProviderSettings
    Request = ProviderRequest
    verbatim = frozenset({"task"})

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        if not name.startswith(CONNECTOR_PREFIX):
            raise ValueError("A provider registers itself. Remove this, and give its agent 'provides'.")
        super().__init__(name, settings)

    def prepare(self, capability: Capability, request: ProviderRequest) -> Send:
        try:
            Schema(request.task.output if request.task else {})
        except ValueError as error:
            raise CatalogError(*problems_of(error, "task", "output")) from None

        async def send(attempt: Attempt) -> Reply:
            raise self.unreachable("only a sidecar can call another agent")

        return send
