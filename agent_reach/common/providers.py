"""What a caller and a provider say to each other: a task's terms, and what an answer means for the call that asked."""

import re
from typing import Annotated

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure, transient
from agent_reach.v1.provide_pb2 import Answer

TERMS = "terms"  # the parameter that holds them, beside the task's own
CONFIRMATION_REQUIRED = "CONFIRMATION_REQUIRED"
DECLINED = "DECLINED"
CANCELLED = "CANCELLED"

DEFAULT_DEADLINE = 300
MAX_DEADLINE = 86_400
MAX_HOPS = 8

MAX_ANSWER_BYTES = 4 * 2**20
MAX_DEPTH = 100
_MAX_TEXT = 2000
_OWN_CODE = re.compile(r"[A-Z][A-Z0-9_]{0,63}")
_PLATFORM_CODES = set(Code) - {Code.INVALID_PARAMS, Code.DEADLINE_EXCEEDED, Code.TOO_LARGE}


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """Two are equal only if the receiver has changed nothing."""

    goal: str = ""
    criteria: tuple[str, ...] = ()  # by which the sender will judge the result
    output: JsonObject = {}  # a JSON Schema that the result must meet, beside the declared one
    deadline: Annotated[float, msgspec.Meta(gt=0, le=MAX_DEADLINE)] = DEFAULT_DEADLINE  # seconds from its start

    @classmethod
    def read(cls, text: str) -> "Terms":
        """Raises `ValueError`."""
        return msgspec.json.Decoder(cls, float_hook=exact_json.loads).decode(text)


def terms_schema(output: JsonObject) -> JsonObject:
    declared = f" It always meets {exact_json.dumps(output)}" if output else ""
    return {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "goal": {"type": "string", "maxLength": 10_000, "description": "What you want done, and why."},
            "criteria": {"type": "array", "items": {"type": "string"}, "maxItems": 50},
            "output": {"type": "object", "description": f"A JSON Schema for the result.{declared}"},
            "deadline": {"type": "number", "exclusiveMinimum": 0, "maximum": MAX_DEADLINE, "description": "Seconds."},
            "max_hops": {"type": "integer", "minimum": 1, "maximum": MAX_HOPS},
            "background": {"type": "boolean", "description": "Return a handle at once."},
            "confirm": {"type": "string", "maxLength": 64, "description": "Accepts terms that were restated."},
        },
    }


def vetted(answer: Answer) -> Answer:
    """A provider's answer, less anything by which it could speak for the platform."""
    if not Answer.KIND_RESULT <= answer.kind <= Answer.KIND_RUNNING or answer.ByteSize() > MAX_ANSWER_BYTES + 2**16:
        return Answer(id=answer.id, kind=Answer.KIND_FAILED, message="its answer is malformed or too large")
    if answer.code in _PLATFORM_CODES or not _OWN_CODE.fullmatch(answer.code):
        answer.code = ""
    answer.message, answer.suggestion = answer.message[:_MAX_TEXT], answer.suggestion[:_MAX_TEXT]
    return answer


def denial(failure: Failure) -> Answer:
    return Answer(kind=Answer.KIND_DENIED, code=failure.code, message=failure.message, suggestion=failure.suggestion)


def data_of(name: str, answer: Answer) -> Json:
    try:
        data = exact_json.loads(answer.data_json or "null")
        if exact_json.deeper_than(data, MAX_DEPTH):
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    except ValueError as error:
        message = f"{name} ran, but its answer cannot be read: {error}."
        raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED) from None
    return data


def result_of(name: str, answer: Answer) -> Json:
    """Raises `Failure` for any answer but a result."""
    code, said = answer.code or Code.UPSTREAM_ERROR, answer.message.rstrip(".")
    match answer.kind:
        case Answer.KIND_RESULT:
            return data_of(name, answer)
        case Answer.KIND_DENIED:
            raise Failure(code, answer.message, answer.suggestion, data=data_of(name, answer))
        case Answer.KIND_REFUSED:
            raise Failure(code, f"{name} refused: {said}.", answer.suggestion or "Do not repeat the call unchanged.")
        case Answer.KIND_UNSENT:
            raise transient(f"{name} could not be reached: {said}.", code=Code.UNAVAILABLE)
        case Answer.KIND_LOST:
            raise transient(f"{name} did not answer: {said}.", Effect.UNKNOWN)
    raise Failure(code, f"{name} failed: {said}.", "Do not repeat the call unchanged.", effect=Effect.UNKNOWN)
