"""The catalog format. A feature's own options live in a module beside this one."""

from typing import Any, Literal

import msgspec

from agent_reach.catalog.actions import ApprovalSpec, Precondition, VerifySpec
from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.events import EventsSpec
from agent_reach.catalog.multistep import BatchSpec, JobSpec, PagingSpec, Step, UndoSpec
from agent_reach.catalog.parameters import CleanSpec, ExampleCall, MappingSpec, Variant
from agent_reach.catalog.recovery import BreakerSpec, Fallback, HealthSpec, RetrySpec, Share
from agent_reach.catalog.results import AuditSpec, CacheSpec, ResponseSpec, ResultSpec, Tags
from agent_reach.catalog.scalars import Budgets, Duration, Money, Rates
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject


class ConnectorSpec(Spec):
    """A system that capabilities reach. In a file, `kind` and `settings` are written as one key: `http: {...}`."""

    kind: str
    settings: Any

    description: str = ""
    credential: str | None = None
    read_only: bool = False

    rate_limit: Rates | None = None
    max_concurrent: Positive | None = None

    retry_budget: Share = 0.3
    breaker: BreakerSpec = BreakerSpec()
    health: HealthSpec | None = None


class Capability(Spec):
    """One thing that an agent can do."""

    kind: Literal["query", "action", "subscription"]
    description: str
    owner: str = ""  # whom to ask about the capability
    version: Positive = 1  # an apply that would lower the version is refused as stale

    # Search
    tags: tuple[str, ...] = ()
    not_for: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    sample_result: Any = None
    deprecated: bool = False

    # Parameters
    input: JsonObject = {}
    clean: dict[str, CleanSpec] = {}
    hints: dict[str, str] = {}
    mapping: dict[str, MappingSpec] = {}
    example_calls: tuple[ExampleCall, ...] = ()

    # The request
    connector: str | None = None
    request: JsonObject = {}
    response: ResponseSpec = ResponseSpec()
    variants: tuple[Variant, ...] = ()
    steps: tuple[Step, ...] = ()
    timeout: Duration | None = None
    events: EventsSpec = EventsSpec()

    # Pagination, batches and jobs
    paging: PagingSpec | None = None
    batch: BatchSpec | None = None
    job: JobSpec | None = None

    # Recovery from failures
    retry: RetrySpec = RetrySpec()
    fallback: tuple[Fallback, ...] = ()

    # The result cache
    cache: CacheSpec | None = None
    invalidates: Tags | None = None  # unset drops all of its connector's results

    # Actions
    idempotent: bool = False
    idempotency_key: str | None = None
    idempotency_header: str | None = None
    verify: VerifySpec | None = None
    undo: UndoSpec | None = None
    approval: bool | ApprovalSpec = False

    # Guards
    preconditions: tuple[Precondition, ...] = ()
    quotas: dict[str, Budgets] = {}  # by the parameter that is summed, over all agents
    loop_guard: bool = True

    # What comes back
    output: JsonObject | None = None  # a schema; for a workflow, the mapping that builds its result
    result: ResultSpec = ResultSpec()
    audit: AuditSpec = AuditSpec()

    # Limits
    rate_limit: Rates | None = None
    max_concurrent: Positive | None = None
    cost: Money = Money(0)

    @property
    def is_action(self) -> bool:
        return self.kind == "action"

    @property
    def output_schema(self) -> JsonObject | None:
        return None if self.steps else self.output

    @property
    def parameters(self) -> JsonObject:
        """The schema of each declared parameter. A malformed `input`, which validation reports, declares none."""
        properties = self.input.get("properties")
        return properties if isinstance(properties, dict) else {}

    @property
    def takes_any_name(self) -> bool:
        """Whether a call may have parameters that are not declared."""
        return self.input.get("additionalProperties", False) is not False


class Grant(Spec):
    """Allows a capability by name or pattern, or all of a connector's."""

    capability: str | None = None
    connector: str | None = None

    actions: bool = False
    read_only: bool = False
    direct: bool = True

    params: dict[str, JsonObject] = {}
    require_context: tuple[str, ...] = ()
    bind: dict[str, str] = {}
    approval: bool | ApprovalSpec = False

    rate_limit: Rates | None = None
    max_cost: Money | None = None
    quotas: dict[str, Budgets] = {}

    retry: RetrySpec = RetrySpec()

    def __post_init__(self) -> None:
        if not (self.capability or self.connector):
            raise ValueError("Say what is granted: give 'capability', 'connector' or both.")
        if self.actions and self.read_only:
            raise ValueError("'actions' and 'read_only' contradict each other. Remove one.")
        for name, source in self.bind.items():
            if not source.startswith("context."):
                raise ValueError(f"A parameter is bound to a context value. Write {name}: context.{source}")

    @property
    def names_one(self) -> bool:
        return self.capability is not None and "*" not in self.capability


class Agent(Spec):
    description: str = ""
    service_accounts: tuple[str, ...] = ()  # of Kubernetes, as namespace/name
    allow: tuple[Grant, ...] = ()
    provides: tuple[str, ...] = ()  # the names or patterns under which it may register functions and take tasks
    writes_to: tuple[str, ...] = ()  # the agents, by name or pattern, to which it may send messages

    budget: Budgets | None = None
    run_budget: Money | None = None
    run_budget_approval: bool = False  # a person may let a call go over `run_budget`
    max_cost: Money | None = None


class Catalog(msgspec.Struct):
    credentials: dict[str, CredentialSpec] = {}
    connectors: dict[str, ConnectorSpec] = {}
    capabilities: dict[str, Capability] = {}
    agents: dict[str, Agent] = {}


SECTIONS = Catalog.__struct_fields__
