"""What a gRPC status says about a request: whether it may have taken effect, and whether to try again.

A status proves that nothing happened only if it is one with which a server turns a request away. `UNAVAILABLE` is not:
it also stands for a connection that broke after the request had left.
"""

import re
from contextlib import suppress

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

from agent_reach.catalog.results import ResponseSpec
from agent_reach.common.exact_json import JsonObject, preview
from agent_reach.common.failure import Cause, Effect, Failure
from agent_reach.connectors.exchange import too_large
from agent_reach.connectors.grpc.messages import value_of
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply

# As google/rpc/code.proto maps them, but for CANCELLED, whose 499 would read as a refusal. Any other is 500.
_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# gRPC's own libraries give RESOURCE_EXHAUSTED and UNIMPLEMENTED for a reply too, by which time the work is done.
_is_too_large = re.compile(r"larger than max|too large|exceeds|maximum (\w+ )?size", re.I).search
_is_about_size = re.compile(r"message|metadata|header|frame", re.I).search
_is_from_transport = re.compile(
    r"RST_STREAM|GOAWAY|ENHANCE_YOUR_CALM|bandwidth|memory|buffers full|compress|cardinality|response message", re.I
).search


def failure_of(upstream: str, code: str, message: str, details: bytes, headers: dict[str, str]) -> Failure:
    """`details` is the trailer in which a server may explain its status."""
    status, known = _HTTP_STATUSES.get(code, 500), _known_details(details)
    if code == "RESOURCE_EXHAUSTED" and _is_too_large(message) and _is_about_size(message):
        effect = Effect.NONE if message.startswith("SERVER: Received") else Effect.UNKNOWN
        return too_large(f"A message to or from {upstream} is too large: {preview(message, 300)}", effect)
    is_in_doubt = code in ("RESOURCE_EXHAUSTED", "UNIMPLEMENTED") and _is_from_transport(message)
    if delay := known.get("RetryInfo", {}).get("retry_delay"):
        headers = headers | {"retry-after": delay.removesuffix("s")}
    violations = known.get("BadRequest", {}).get("field_violations", [])
    words = "; ".join(filter(None, [message, *(f"{each['field']}: {each['description']}" for each in violations)]))
    reply = Reply({"code": code, "message": words, "details": known}, 500 if is_in_doubt else status, headers)
    failure = ResponseClassifier(upstream, ResponseSpec()).status_failure(reply, code)
    if reply.status == 501:
        failure.effect, failure.cause, failure.retryable = Effect.NONE, Cause.PERMANENT, False
        failure.suggestion = "The server does not offer this. Tell the operator."
    return failure


def _known_details(trailer: bytes) -> JsonObject:
    """Google's standard details of an error, by their short names. The status stands without them."""
    kinds, found = error_details_pb2.DESCRIPTOR.message_types_by_name, {}
    with suppress(DecodeError, ValueError):
        for detail in status_pb2.Status.FromString(trailer).details:
            if kind := kinds.get(detail.TypeName().removeprefix("google.rpc.")):
                found[kind.name] = value_of(GetMessageClass(kind).FromString(detail.value))
    return found
