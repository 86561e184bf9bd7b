"""The catalog format. A feature's own options live in a module beside this one."""

from typing import Any, Literal

import msgspec

from agent_reach.catalog.actions import ApprovalSpec, Precondition, VerifySpec
from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.events import EventsSpec
from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.multistep import BatchSpec, JobSpec, PagingSpec, Step, UndoSpec
from agent_reach.catalog.parameters import CleanSpec, ExampleCall, MappingSpec, Variant
from agent_reach.catalog.recovery import BreakerSpec, Fallback, HealthSpec, RetrySpec, Share
from agent_reach.catalog.results import AuditSpec, CacheSpec, FieldPath, RedactSpec, ResponseSpec, ResultSpec, Tags
from agent_reach.catalog.scalars import Budgets, Duration, Money, Rates
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject


class ConnectorSpec(Spec):
    """A system that capabilities reach. In a file, `kind` and `settings` are written as one key: `http: {...}`."""

    kind: str
    settings: Any

    description: str = ""
    """A note for whoever reads the catalog."""
    credential: str | None = None
    """The name of a credential. If it cannot be read, only the connectors that use it are disabled."""
    read_only: bool = False
    """No agent may call this connector's actions."""

    rate_limit: Rates | None = None
    """A rate limit over all of the connector's capabilities and agents."""
    max_concurrent: Positive | None = None
    """The most calls at once in each sidecar."""

    retry_budget: Share = 0.3
    """The share of a sidecar's calls that it may retry."""
    breaker: BreakerSpec = BreakerSpec()
    """When to stop calling an upstream that keeps failing."""
    health: HealthSpec | None = None
    """A query with which the control plane probes the upstream."""


class Capability(Spec):
    """One thing that an agent can do."""

    kind: Literal["query", "action", "subscription"]
    """`query`, `action` or `subscription`. A query is one that changes nothing, whatever its HTTP method."""
    description: str
    """What a model reads in order to choose this capability."""
    owner: str = ""
    """Whom to ask about this capability."""
    version: Positive = 1
    """A whole number that an apply may not lower."""

    # Search
    tags: tuple[str, ...] = ()
    """Words that rank the capability higher for an intent that repeats one."""
    not_for: tuple[str, ...] = ()
    """Intents that the capability does not fit. It ranks lower for intents like these, and never higher."""
    examples: tuple[str, ...] = ()
    """Intents that the capability fits. It ranks higher for intents like these."""
    sample_result: Any = None
    """An example result to show the model. Without it, one is made from `output` or `result.fields`, and never from
    a real call."""
    deprecated: bool = False
    """The capability can still be called, but is not offered."""
    pinned: bool = False
    """The capability is a tool of its own, even for an agent that has so many that it must search for the rest."""

    # Parameters
    input: JsonObject = {}
    """A JSON Schema (2020-12) of the parameters, with their defaults. A `$ref` must point inside it."""
    clean: dict[str, CleanSpec] = {}
    """For each parameter, rules that tidy what the model sent."""
    hints: dict[str, str] = {}
    """For each parameter, where its value usually comes from."""
    mapping: dict[str, MappingSpec] = {}
    """For each value, how the upstream spells it."""
    example_calls: tuple[ExampleCall, ...] = ()
    """Calls with which `reach check` tests this capability."""

    # The request
    connector: str | None = None
    """The name of the connector to which requests go."""
    request: JsonObject = {}
    """What is sent. The connector's kind defines the keys."""
    response: ResponseSpec = ResponseSpec()
    """How to tell success from failure, and where the result is in the reply."""
    variants: tuple[Variant, ...] = ()
    """In place of `request`: several requests, chosen by which parameters the call has."""
    steps: tuple[Step, ...] = ()
    """In place of a connector: the calls that make up a workflow."""
    timeout: Duration | None = None
    """The time for a call that sets none. The default is `15s`."""
    events: EventsSpec = EventsSpec()
    """For a subscription: which messages become events, and how they are kept."""

    # Pagination, batches and jobs
    paging: PagingSpec | None = None
    """How to read several pages in one call."""
    batch: BatchSpec | None = None
    """How to send a long list in several requests."""
    job: JobSpec | None = None
    """How to wait for work that the upstream finishes later."""

    # Recovery from failures
    retry: RetrySpec = RetrySpec()
    """How often a failed request is tried again."""
    fallback: tuple[Fallback, ...] = ()
    """Other ways to answer after a transient failure, in order."""

    # The result cache
    cache: CacheSpec | None = None
    """For a query: how long its results are reused."""
    invalidates: Tags | None = None
    """For an action: the tags of the cached results that it drops. Unset, it drops all of its connector's results."""

    # Actions
    idempotent: bool = False
    """Sending this action twice does no harm, so the sidecar may send it again."""
    idempotency_key: str | None = None
    """A template for the key that names each action."""
    idempotency_header: str | None = None
    """The header in which the upstream honours that key. It allows the sidecar to send the action again."""
    verify: VerifySpec | None = None
    """A query that can settle an unknown outcome."""
    undo: UndoSpec | None = None
    """The action that reverses this one."""
    approval: bool | ApprovalSpec = False
    """`true` if a person must approve every call, or a map that says which calls."""

    # Guards
    preconditions: tuple[Precondition, ...] = ()
    """What must be true before a call is made, or answered from the cache."""
    quotas: dict[str, Budgets] = {}
    """For each parameter, a budget for the sum of its values over all agents."""
    guarded: tuple[FieldPath, ...] | None = None
    """The parameters that say where a call goes or what it acts on. After untrusted content, their values and all links
    must come from the user or from a trusted field. An action without this key is then always held."""
    loop_guard: bool = True
    """`false` lets a run repeat this call freely."""

    # What comes back
    output: JsonObject | None = None
    """The result's JSON Schema. For a workflow, the placeholders that build its result."""
    result: ResultSpec = ResultSpec()
    """Which fields may leave the sidecar, and how much a model is shown."""
    audit: AuditSpec = AuditSpec()
    """How much of each answer the audit record keeps."""

    # Limits
    rate_limit: Rates | None = None
    """A rate limit over all agents."""
    max_concurrent: Positive | None = None
    """The most calls at once in each sidecar."""
    cost: Money = Money(0)
    """What each attempt is charged against budgets."""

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
    """The capability that is granted, by name or by a pattern with `*`."""
    connector: str | None = None
    """Grants all of this connector's capabilities, or with `capability` those that match."""

    actions: bool = False
    """Lets a pattern or a connector cover actions as well as queries. A grant by name always covers an action."""
    read_only: bool = False
    """Forbids the actions that this grant matches, even if another grant allows them."""
    direct: bool = True
    """If `false`, the agent can neither list nor call the capability, and it serves only calls that other calls
    make. A grant by name decides this before a pattern does."""

    params: dict[str, JsonObject] = {}
    """A JSON Schema for each parameter that the grant constrains."""
    require_context: tuple[str, ...] = ()
    """Context keys that a call must set."""
    bind: dict[str, str] = {}
    """Sets parameters from the context. The model does not see them, and cannot give them other values."""
    approval: bool | ApprovalSpec = False
    """Like a capability's `approval`, for this agent only."""
    preconditions: tuple[Precondition, ...] = ()
    """Like a capability's `preconditions`, for this agent's calls of everything that the grant matches."""

    rate_limit: Rates | None = None
    """One rate limit for this agent's calls of everything that the grant matches."""
    max_cost: Money | None = None
    """The most that one call may cost, over all its attempts."""
    quotas: dict[str, Budgets] = {}
    """Like a capability's `quotas`, for this agent only."""
    max_uses: Positive | None = None
    """The most calls that one run may make of each capability that the grant matches."""

    retry: RetrySpec = RetrySpec()
    """Overrides keys of the capability's `retry`, for this agent only."""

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
    """A note for whoever reads the catalog."""
    service_accounts: tuple[str, ...] = ()
    """The Kubernetes service accounts that are this agent, as `namespace/name`."""
    identity_provider: str | None = None
    """The name of an identity provider. Every call then needs an end user's token that it has signed."""
    allow: tuple[Grant, ...] = ()
    """The agent's grants."""
    provides: tuple[str, ...] = ()
    """The names or patterns under which the agent may register functions and tasks."""
    writes_to: tuple[str, ...] = ()
    """The agents, by name or pattern, to which this agent may send messages."""
    redact: RedactSpec | None = None
    """What to hide in everything that the agent receives, beside what each capability hides."""
    after_untrusted: Literal["approve", "deny"] | None = None
    """What becomes of a call that untrusted content may have steered: `approve` asks a person, and `deny` refuses."""

    budget: Budgets | None = None
    """The most that the agent may spend in each period, over all its sidecars."""
    run_budget: Money | None = None
    """The most that one run may spend."""
    run_budget_approval: bool = False
    """A person may let a call go over `run_budget`."""
    max_cost: Money | None = None
    """The most that one call may cost."""


class Catalog(msgspec.Struct):
    credentials: dict[str, CredentialSpec] = {}
    connectors: dict[str, ConnectorSpec] = {}
    capabilities: dict[str, Capability] = {}
    agents: dict[str, Agent] = {}
    identity_providers: dict[str, IdentityProvider] = {}


SECTIONS = Catalog.__struct_fields__
