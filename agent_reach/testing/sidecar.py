"""A sidecar in memory, which answers as a test tells it to and remembers what it was asked."""

import re
import secrets
from collections import defaultdict, deque
from dataclasses import KW_ONLY, dataclass, field

from agent_reach.common import exact_json
from agent_reach.common.built_ins import CANCEL, DRY_RUN, FETCH, RUN, WAIT, WAIT_FOR_APPROVAL
from agent_reach.common.discovery import Candidate, Listed, Listing, Resolution
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure, no_capability
from agent_reach.common.params.reading import parse_params
from agent_reach.common.wire import error_of, failed
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.v1 import sidecar_pb2 as pb

_ANY_PARAMS = {"type": "object", "properties": {}, "additionalProperties": True}
_FOLLOW_UPS = (FETCH, WAIT_FOR_APPROVAL, WAIT, CANCEL)


@dataclass(frozen=True)
class FakeCall:
    capability: str
    params: JsonObject
    run_id: str = ""
    context: dict[str, str] = field(default_factory=dict)
    idempotency_key: str = ""
    user_token: str = field(default="", repr=False)
    user_request: str = ""


@dataclass(frozen=True)
class FakeResult:
    """A result with more to say than its data. With a `ref`, it is truncated."""

    data: Json
    _: KW_ONLY
    summary: str = ""
    degraded: bool = False
    replayed: bool = False
    ref: str = ""


class FakeSidecar:
    """It has no policy, limits, retries or gate. A capability that it was not given is `NOT_ALLOWED`."""

    def __init__(self) -> None:
        self.calls: list[FakeCall] = []  # in order, refused ones too
        self.events: dict[str, list[str]] = {}  # as JSON, by subscription
        self.acknowledged: dict[tuple[str, str], int] = defaultdict(int)  # by subscription and consumer
        self._listed: dict[str, Listed] = {}
        self._reasons: dict[str, str] = {}  # of the capabilities that the user must confirm
        self._questions: dict[str, str] = {}  # the id of each call's, until it is answered and that answer is used
        self._decisions: dict[str, int] = {}
        self._answers: dict[str, deque[Json]] = {}

    def on(
        self,
        capability: str,
        answer: Json,
        /,
        *later: Json,
        kind: str = "query",
        description: str = "",
        input_schema: JsonObject | None = None,
        confirm: bool | str = False,
    ) -> None:
        """Answers are given in turn, the last for ever: a result, a `FakeResult`, an `Error`, or a function.

        The function takes the `FakeCall`, and returns any of the others. With `confirm`, which may be a reason, the
        user must confirm each call.
        """
        self._listed[capability] = Listed(capability, description or capability, input_schema or _ANY_PARAMS, kind)
        self._answers[capability] = deque([answer, *later])
        self._reasons.pop(capability, None)
        if confirm:
            self._reasons[capability] = "" if confirm is True else confirm

    def emit(self, capability: str, /, *events: Json) -> None:
        self.events.setdefault(capability, []).extend(map(exact_json.dumps, events))

    def answer(self, message: pb.Call) -> pb.Outcome:
        try:
            params = parse_params(message.params_json)
            context = dict(message.context)
            call = FakeCall(
                message.capability,
                params,
                message.run_id,
                context,
                message.idempotency_key,
                message.user_token,
                message.user_request,
            )
            if message.decision:
                self._decisions.setdefault(params["id"], message.decision)
                is_approved = self._decisions[params["id"]] == pb.USER_DECISION_CONFIRM
                return _outcome_of({"state": "approved" if is_approved else "denied", "note": ""}, "query")
            self.calls.append(call)
            if call.capability == DRY_RUN and DRY_RUN not in self._listed:
                outcome = _outcome_of(self._dry_run(params["calls"]), "query")
                asked = [
                    each for each in params["calls"] if message.can_confirm and each["capability"] in self._reasons
                ]
                outcome.confirmations.extend(self._confirmation("", **each) for each in asked)
                return outcome
            listed = self._admit(call.capability, params)
        except Failure as failure:
            return failed(failure)
        if call.capability in self._reasons and (held := self._unconfirmed(call, message.can_confirm)):
            return held
        answers = self._answers[call.capability]
        answer = answers.popleft() if len(answers) > 1 else answers[0]
        answer = answer(call) if callable(answer) else answer
        return _outcome_of(answer, listed.kind)

    def listing(self, at_most: int, capability: str = "", group: str | None = None) -> Listing:
        """A group is what names begin with, and has one page. Raises `ReachError`."""
        if capability and capability not in self._listed:
            raise ReachError(Error.from_message(error_of(no_capability(capability, self._listed))))
        prefix = (group or "").strip("/").replace("/", ".")
        names = [capability] if capability else sorted(name for name in self._listed if name.startswith(prefix))
        follow_ups = () if capability else tuple(self._listed[name] for name in names if name in _FOLLOW_UPS)
        listed = tuple(self._listed[name] for name in names if self._listed[name] not in follow_ups)
        too_many = 0 < at_most < len(listed)
        return Listing(
            () if too_many else listed,
            follow_ups,
            pinned=tuple(each for each in listed if too_many and each.capability == RUN),
            count=len(listed),
            has_actions=any(each.kind == "action" for each in listed),
            revision=exact_json.digest([listed, follow_ups]),
        )

    def resolve(self, intent: str, top_k: int, min_confidence: float) -> Resolution:
        """A capability's confidence is the share of the intent's words that its name and description have."""
        wanted, candidates = _words(intent), []
        for each in self._listed.values():
            share = len(wanted & _words(f"{each.capability} {each.description}")) / max(1, len(wanted))
            if share and share >= min_confidence:
                candidates.append(Candidate(each.capability, each.description, each.input_schema, each.kind, share))
        return Resolution(tuple(sorted(candidates, key=lambda candidate: -candidate.confidence)[:top_k]))

    def _unconfirmed(self, call: FakeCall, can_confirm: bool) -> pb.Outcome | None:
        subject = exact_json.digest([call.capability, call.params, call.run_id, call.context, call.user_token])
        question = self._questions.setdefault(subject, secrets.token_hex(16))
        if decision := self._decisions.get(question):
            del self._questions[subject]
            declined = Error(Code.NOT_ALLOWED, f"The user declined this call of {call.capability}. Nothing was sent.")
            return None if decision == pb.USER_DECISION_CONFIRM else _outcome_of(declined, "")
        message = "The user must confirm this call. Nothing was sent."
        outcome = _outcome_of(Error(Code.APPROVAL_REQUIRED, message, data={"approval_id": question}), "")
        if can_confirm:
            outcome.confirmations.append(self._confirmation(question, call.capability, call.params))
        return outcome

    def _confirmation(self, question: str, capability: str, params: JsonObject) -> pb.Confirmation:
        params_json, reason = exact_json.dumps(params), self._reasons[capability]
        text = f"Allow {capability}?\n\n{params_json}\n\n{reason}".rstrip()
        return pb.Confirmation(id=question, capability=capability, params_json=params_json, reason=reason, text=text)

    def _admit(self, capability: str, params: JsonObject) -> Listed:
        if capability not in self._listed:
            raise no_capability(capability, self._listed)
        if (schema := self._listed[capability].input_schema) is not _ANY_PARAMS:
            _check(schema, params)
        return self._listed[capability]

    def _dry_run(self, calls: list[JsonObject]) -> JsonObject:
        verdicts = []
        for each in calls:
            verdict = {"capability": each["capability"], "allowed": True}
            try:
                self._admit(each["capability"], each["params"])
                verdicts.append(verdict | {"cost": 0, "subject_to": []})
            except Failure as failure:
                error = {"code": failure.code, "message": failure.message, "suggestion": failure.suggestion}
                verdicts.append(verdict | {"allowed": False, "error": error})
        return {"allowed": all(verdict["allowed"] for verdict in verdicts), "cost": 0, "calls": verdicts}


def _check(schema: JsonObject, params: JsonObject) -> None:
    try:
        from agent_reach.common.params.validation import Parameters
    except ModuleNotFoundError as error:
        error.add_note("A fake checks an `input_schema` with jsonschema-rs. Install agent-reach-sdk's `testing` extra.")
        raise
    Parameters(schema).checked(params)


def _outcome_of(answer: Json, kind: str) -> pb.Outcome:
    if isinstance(answer, Error):
        outcome = failed(Failure(**vars(answer)))
        outcome.kind, outcome.data_json = kind, "" if answer.data is None else exact_json.dumps(answer.data)
        return outcome
    result = answer if isinstance(answer, FakeResult) else FakeResult(answer)
    return pb.Outcome(
        status=pb.STATUS_DEGRADED if result.degraded else pb.STATUS_OK,
        summary=result.summary,
        data_json=exact_json.dumps(result.data),
        truncated=bool(result.ref),
        ref=result.ref,
        kind=kind,
        replayed=result.replayed,
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
