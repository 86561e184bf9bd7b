"""What travels through the pipeline: a `Call` goes in, and a `Result` comes out or a `Failure` is raised."""

import random
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import msgspec
from msgspec import field
from msgspec.structs import replace

from agent_reach.catalog.paths import Path
from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import Json, JsonObject, digest, encode
from agent_reach.common.failure import Code, Effect, Failure, invalid_params
from agent_reach.common.wire import ANSWER_MARGIN
from agent_reach.connectors.base import Credential
from agent_reach.core.actions.states import Action, Move
from agent_reach.core.audit.secrets import NO_SECRETS, SecretNames
from agent_reach.core.policy.end_users import User
from agent_reach.core.results.page_signs import value_at
from agent_reach.replies.reply import Reply
from agent_reach.templates import Scope, scope_of
from agent_reach.v1.sidecar_pb2 import Confirmation, Lineage, Media
from sidecar.pipeline.caller import Caller, caller_has_gone

if TYPE_CHECKING:
    from agent_reach.core.workflows.records import Compensation
    from sidecar.pipeline.plan import Plan

RESERVE = 0.5  # seconds before a deadline, or a fifth of the call's time if that is less
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")


class AttemptNote(NamedTuple):
    capability: str
    result: str  # "ok", or what went wrong
    seconds: float
    started: float


class Recorded(msgspec.Struct, array_like=True):
    """How a script's call was answered in an earlier attempt."""

    access_label: str
    data: bytes
    text: str  # the summary, or the failure's message
    degraded: bool = False
    code: str = ""
    suggestion: str = ""


class Judged(msgspec.Struct, array_like=True, frozen=True):
    """A query that has passed its preconditions, which must hold again for a fetch of what it returned."""

    capability: str
    params: JsonObject  # with their secrets masked


class Request(msgspec.Struct, frozen=True):
    """What the caller asked for. See `Call` in sidecar.proto."""

    capability: str
    params: JsonObject
    run_id: str = ""
    context: Mapping[str, str] = {}
    timeout: float = 0.0
    idempotency_key: str = ""
    repeat: bool = False
    max_tokens: int = 0
    full: bool = False
    user_token: str = ""
    only_if_query: bool = False
    lineage: Lineage | None = None
    derived_key: bool = False
    fresh: bool = False  # only the upstream's own answer will do: no cached result and no fallback
    brief: bool = False
    all_pages: bool = False  # for `Result.all_items`
    run_budget: str = ""
    guard: str = ""  # "precondition" or "detector", for a query that is made to check another call
    credentials: Mapping[str, str] = {}
    user_request: str = ""
    can_confirm: bool = False
    decision: int = 0  # a `UserDecision`, which no child inherits

    def __repr__(self) -> str:  # the fields hold secrets
        return f"Request({self.capability!r})"


class Notes(Protocol):
    """The details of a call's audit record. Stages cannot read them, so no decision can depend on one."""

    def __setitem__(self, key: str, value: Json, /) -> None: ...


@dataclass(slots=True)
class HandOff:
    """How a task is handed to another agent. None of it makes the task a different one."""

    confirm: str = ""
    background: bool = False
    replaced: bool = False  # the receiver is not the instance that had the run's earlier tasks


class Call(msgspec.Struct, eq=False):
    """A request on its way through the pipeline."""

    request: Request
    traceparent: str = ""
    caller: Caller | None = None  # None for work that goes on whether or not anybody waits
    parent: "Call | None" = None  # for a fallback, precondition, step or undo, or a script's call
    action: Action = field(default_factory=Action)
    notes: Notes = field(default_factory=dict[str, Json])

    # Set on the way in
    started: float = field(default_factory=time.monotonic)
    deadline: float = 0.0  # on the monotonic clock
    trace_id: str = ""
    id: str = ""  # 16 hex digits, like a span's
    parent_id: str = ""  # the call that this one serves, which another agent may have made
    plan: "Plan | None" = None
    params: JsonObject = {}  # as they will be sent; replaced, never changed in place
    upstream_key: str = ""  # the idempotency key, as it will be sent
    user: User | None = None  # whom the agent's identity provider has verified
    end_user: str = ""  # whom its token has been proved to name; see `agent_reach.core.policy.end_users`
    key_owner: str = ""  # the subject of an exchanged token, if `context.user` is not that subject
    credential: Credential | None = None  # instead of the connector's own
    attempt_timeout: float = 0.0  # zero leaves an attempt all the time that there is
    approvals: tuple[str, ...] = ()  # the subjects of those that its claim must use
    over_run_budget: bool = False  # one of which lets it go over its run's budget
    link: str = ""  # the next page's URL
    compensations: "list[Compensation] | None" = None  # a step's, which gathers how to undo what it does
    past_duplicate: str = ""  # an unheard identical action that this run or key has been refused for, and now passes
    chosen_key: str = ""  # that the caller's code gave the action which this call is, or is a step or fallback of
    hand_off: HandOff | None = None
    in_script: bool = False
    heard_with: "Call | None" = None  # the script whose answer tells the caller of this action
    held: str = ""  # why `after_untrusted` wants a person to approve it
    is_cleared: bool = False  # a person has done so, for it or for the workflow that it stands for
    is_exposed: bool = False  # its run was found to have received untrusted content
    is_undo: bool = False
    is_reread: bool = False  # a fetch of what its own run has already received
    recorded: Recorded | None = None  # the answer that a resumed script is to get again

    # Gathered on the way
    catalog_version: int = 0
    sequel: bool = False  # it has a record already, to which the next one adds
    admitted: bool = False  # policy has allowed it
    answered: bool = False  # an action can run on after this
    follows_resolve: bool = False  # it is tied to the Resolve that offered its capability
    asked_approval: bool = False
    confirmations: tuple[Confirmation, ...] = ()  # its own and its children's, for the caller to ask
    refreshed_credential: bool = False
    fell_back: bool = False
    workflow_ended: bool = False  # its answer is that of a workflow which is over
    progress: Json = None  # what an action has done so far, for a caller whose deadline comes first
    cost: int = 0
    nested_cost: int = 0  # the part of `cost` that its nested calls ran up
    shown_as: "Plan | None" = None  # whose result this is, if a built-in has only waited for it
    waited_for: "Plan | None" = None  # the same, even if the agent cannot call that itself
    judged: tuple[Judged, ...] = ()  # it and the calls that it has made
    scanned: object = None  # the answer that its outside detectors have seen
    brings_untrusted: bool = False  # its answer is to be marked
    next_steps: Sequence[str] = ()  # those that the gate found room for beside a failure
    made_from: Mapping[str, str] = {}  # the policy hash of each other capability whose results went into this one
    tokens_saved: int = 0  # by the gate, as an estimate
    attempts: list[AttemptNote] = []
    secrets: Collection[str] = ()  # that came from other calls, and which its record and its children's must hide
    secret_names: SecretNames = NO_SECRETS  # of the agent's whole catalog
    replies: tuple[JsonObject, ...] = ()  # raw ones, for the audit record

    def __post_init__(self) -> None:
        self.params, self.upstream_key = self.request.params, self.request.idempotency_key
        self.id = self.id or random.getrandbits(64).to_bytes(8).hex()
        if self.traceparent and (match := _TRACEPARENT.fullmatch(self.traceparent)):
            self.trace_id, self.parent_id = match[1], self.parent_id or match[2]
        else:
            self.traceparent = ""
            # Starting with the time keeps the audit's index on it append-only.
            self.trace_id = (
                self.trace_id or (time.time_ns() // 1_000_000 << 80 | random.getrandbits(80)).to_bytes(16).hex()
            )

    def __repr__(self) -> str:
        return f"Call({self.request!r}, {self.action.state.name})"

    @property
    def remaining(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def user_key(self) -> str:
        """Tells end users apart for what this sidecar keeps in memory. A verified user's outlasts their token."""
        request = self.request
        user = self.user.id if self.user else request.user_token
        return digest([user, dict(request.credentials)]) if request.credentials else user

    @property
    def is_direct(self) -> bool:
        """Whether the agent chose to make it, and not the catalog."""
        return self.parent is None or self.in_script

    @property
    def is_delivered(self) -> bool:
        return self.answered and (self.heard_with is None or self.heard_with.answered)

    def was_heard(self, now: float) -> bool:
        """Asked a moment after the answer. A sidecar that stalled meanwhile may have let it out only just now."""
        if self.heard_with:
            return not self.is_unwanted and self.heard_with.was_heard(now)
        if self.parent:
            return True
        timeout = self.request.timeout
        is_late = timeout and now > self.started + timeout + ANSWER_MARGIN
        return not (is_late or self.is_unwanted)

    @property
    def is_unwanted(self) -> bool:
        return self.caller is not None and self.caller.has_gone

    def check_wanted(self) -> None:
        """Raises `Failure` if the caller has gone. An action that has begun goes on, for the caller's retry to find."""
        if self.is_unwanted and not self.action.may_have_happened:
            raise caller_has_gone()

    def send_action(self) -> None:
        """Comes just before each request that can have an effect, with no `await` between them."""
        self.check_wanted()
        self.action.move(Move.SEND)

    @property
    def time_left(self) -> float:
        """For a call that waits or makes several requests, and must stop in time to return what it has."""
        return self.remaining - min(RESERVE, (self.deadline - self.started) / 5)

    @property
    def step_compensations(self) -> "list[Compensation] | None":
        """Where a call that is a workflow's step, or is made for one, records how to undo what it does."""
        return (
            self.compensations
            if self.compensations is not None or self.parent is None
            else self.parent.step_compensations
        )

    @property
    def as_parent(self) -> str:
        """The `traceparent` that makes a call on any sidecar a child of this one."""
        return f"00-{self.trace_id}-{self.id}-{self.traceparent[-2:] or '01'}"

    def scope(self, **others: Json) -> Scope:
        """What this call's placeholders can read."""
        if self.upstream_key:
            others["idempotency_key"] = self.upstream_key
        return scope_of(self.params, self.request.context, **others)

    def child(self, capability: str, params: JsonObject, **options: Any) -> "Call":
        """A call made on this one's behalf: for the same run and end user, and within its deadline.

        `options` are fields of its `Request`.
        """
        own = self.request
        inherited = Request(
            capability,
            params,
            own.run_id,
            own.context,
            max(self.remaining, 0.001),
            user_token=own.user_token,
            credentials=own.credentials,
            user_request=own.user_request,
            can_confirm=own.can_confirm,
            lineage=own.lineage,
            fresh=own.fresh,
            run_budget=own.run_budget,
            guard=own.guard,
        )
        caller = None if self.action.may_have_happened else self.caller
        request = replace(inherited, **options)
        child = Call(request, self.traceparent, caller, self, trace_id=self.trace_id, parent_id=self.id)
        child.user, child.end_user = self.user, self.end_user
        child.key_owner, child.chosen_key = self.key_owner, self.chosen_key
        return child


@dataclass(slots=True, eq=False)
class Result:
    data: Json
    reply: Reply | None = None  # what it was read from, until the allowlist has been applied
    summary: str = ""
    degraded: bool = False
    relayed: bool = False  # from another capability, whose connector and grant this one's cache does not follow
    source: str = ""
    next_steps: Sequence[str] = ()
    more: str = ""  # the part of the summary which says that this is not the whole list
    items_at: Path | None = None  # where the items of every page are, for a request with `all_pages`
    media: Sequence[Media] = ()  # the images and audio that `data` names by their refs

    # Set by the gate
    data_json: bytes | None = None  # what the caller gets in place of `data`
    truncated: bool = False
    ref: str = ""

    encoding: tuple[Json, bytes] | None = None  # with the value that it is of, as a stage may replace `data`

    def encoded(self) -> bytes:
        if self.encoding is None or self.encoding[0] is not self.data:
            self.encoding = self.data, encode(self.data)
        return self.encoding[1]

    def all_items(self) -> list[Json]:
        """The answer to a request with `all_pages`. Raises `Failure` rather than give a part."""
        if self.degraded:
            raise Failure(Code.UNAVAILABLE, f"Not every page could be read. {self.summary}", "Make a plain call.")
        items = None if self.items_at is None else value_at(self.data, self.items_at)
        if not isinstance(items, list):
            raise invalid_params("The result has no list of items. Make a plain call.")
        return items

    def delivered(self) -> bytes:
        return self.data_json or self.encoded()

    @property
    def status(self) -> str:
        return "STATUS_DEGRADED" if self.degraded else "STATUS_OK"


@dataclass(slots=True, eq=False)
class Unfinished(Result):
    """A job, a workflow, or another agent's task or response, that goes on without its caller.

    Its data is not the work's result, but the handle with which `reach.wait` goes on. No stage may read it as a result.
    """

    advice: str = ""  # how the summary ends

    @classmethod
    def of(cls, message: str, do_not: str, handle: str, source: str = "", **data: Json) -> Self:
        advice = f'{do_not} Call {WAIT} with job "{handle}".'
        return cls({"job": handle, **data}, summary=f"{message} {advice}", degraded=True, source=source, advice=advice)

    @property
    def handle(self) -> str:
        return str(self.data["job"])

    @property
    def waits_for_user(self) -> bool:
        return "waits_for" in self.data

    def as_failure(self) -> Failure:
        """For a stage that can use only a finished result."""
        message = self.summary.removesuffix(self.advice).rstrip()
        return Failure(Code.IN_PROGRESS, message, self.advice, effect=Effect.APPLIED, data={"job": self.handle})


Handler: TypeAlias = Callable[[Call], Awaitable[Result]]
