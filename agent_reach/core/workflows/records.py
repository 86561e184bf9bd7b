"""What the journal holds: a head, and then events. The state of a workflow follows from these alone."""

from decimal import Decimal
from typing import Literal, TypeAlias

import msgspec

from agent_reach.catalog.multistep import Step
from agent_reach.catalog.scalars import decode_scalar
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.policy.end_users import User

# "failed" is a failure after which nothing had to be undone. "closed" was flagged, until a person dealt with it.
State: TypeAlias = Literal["running", "finished", "failed", "rolled_back", "flagged", "closed"]

MAX_HEAD_BYTES = 2**20
MAX_EVENT_BYTES = 2 * 2**20  # of one workflow's events together, beyond which no step's result is taken

HANDLE = "workflow"  # the first word of an entry's id


class Record(msgspec.Struct, omit_defaults=True):
    """A record is stored as JSON, so a field's stored name must never change."""


class Compensation(Record):
    """An action that took effect, or may have, and the call that reverses it."""

    id: str
    capability: str
    step: str = ""
    undo: str = ""
    params: JsonObject = {}
    obstacle: str = ""  # why the undo cannot be made, or how it failed
    unknown: bool = False
    secrets: list[str] = []  # within `params`, for the audit to hide
    attempt: str = ""  # the action's, if that is what is unknown
    undo_attempt: str = ""  # its undo's, if that is what is unknown


class Note(Record):
    """What one call of a run has done, oldest first."""

    compensations: list[Compensation] = msgspec.field(name="deeds")
    pending: bool = False  # the call is still running, or its sidecar died
    end_user: str = ""  # the user whose token the call had, who alone may undo it


class Head(Record):
    """A workflow as it was called, or a rollback, which has no steps. Catalog changes do not reach it."""

    nonce: str
    capability: str
    time: float
    fingerprint: str = ""
    access_label: str = msgspec.field(name="terms", default="")  # of the results; see `policy.end_users`
    run_id: str = ""
    context: dict[str, str] = {}
    trace_id: str = ""
    call_id: str = ""
    lineage: bytes = b""
    run_budget: str = ""
    guard: str = ""
    repeat: bool = False
    chosen_key: str = ""  # that its caller's code gave it, which makes no step a retry of another call
    user: User | None = None  # with a delegation, so that it goes on as them on any sidecar
    key_owner: str = ""  # as in its call
    in_run: bool = False  # whether its compensations go to its run, for `reach.rollback`
    params: JsonObject = {}
    steps: tuple[Step, ...] = ()
    output: JsonObject | None = None
    compensations: list[Compensation] = msgspec.field(name="deeds", default_factory=list)
    secrets: list[str] = []  # within `params`, to hide from operators


class Fault(Record):
    code: str
    message: str
    suggestion: str = ""
    retryable: bool = False
    retry_after: float = 0.0
    consent: JsonObject = {}  # the link at which the end user can connect the account that was missing


class Ended(Record, tag=True):
    """A step's or an undo's call has ended."""

    task: str
    time: float
    result: Json = None
    degraded: bool = False
    one_page: bool = False  # of a longer list
    replayed: bool = False  # another call carried it out
    fault: Fault | None = None
    compensations: list[Compensation] = msgspec.field(name="deeds", default_factory=list)
    cost: int = 0
    secrets: list[str] = []  # within `result`, for the audit to hide


class Retried(Record, tag=True):
    """A person has asked for the undos that are still needed, or settlements have left none."""

    time: float
    settled: dict[str, bool] = {}  # for attempts that were unknown, whether each took effect


Event: TypeAlias = Ended | Retried

encode = msgspec.json.Encoder(decimal_format="number", enc_hook=lambda scalar: scalar.source).encode
decode_head = msgspec.json.Decoder(Head, float_hook=Decimal, dec_hook=decode_scalar).decode
decode_event = msgspec.json.Decoder(Event, float_hook=Decimal).decode
decode_note = msgspec.json.Decoder(Note, float_hook=Decimal).decode
