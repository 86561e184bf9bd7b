"""GraphQL over HTTP: whether an operation can work, and what the errors in a reply mean.

A server answers 200 to a failure, so the body decides, with no `success_when`:

- Any entry in `errors` fails the call. What data came with it goes to the caller as the failure's, never as a result.
- A mutation has had no effect only if the server refused it before it ran, or its payload holds a refusal and no more.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json, JsonObject, as_text, preview
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.common.problems import mistake, suggest
from agent_reach.connectors.http.spec import HttpRequest
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.effects import effect_of_unmet
from agent_reach.replies.reply import Reply

MAX_ERRORS_QUOTED = 5

# How a mutation's payload says no, in the conventions of Shopify, GitLab, Saleor, Linear and Relay.
names_errors = re.compile(r"errors?|\w+Errors|\w+_errors").fullmatch
names_success = re.compile(r"success|ok").fullmatch
names_error_type = re.compile(r"\w*(Error|Errors|Exception|Failure|Problem)").fullmatch

# The HTTP status that an error's code stands for. Retries, breakers and the renewal of tokens go by that.
_STATUSES = {
    **dict.fromkeys(("THROTTLED", "RATE_LIMITED", "RATELIMITED", "RATE_LIMIT", "TOO_MANY_REQUESTS"), 429),
    **dict.fromkeys(("UNAUTHENTICATED", "AUTHENTICATION_ERROR", "INVALID_JWT"), 401),
}


class _Declared(NamedTuple):
    kind: str
    variables: dict[str, bool]  # whether each is required


def check_operation(capability: Capability, request: HttpRequest) -> None:
    """Raises a `mistake` for what no server would accept, and for a mutation that would be retried as a query."""
    declared = _declared_by(request.graphql or "")
    if declared.kind == "subscription":
        raise mistake("A GraphQL subscription cannot be called. Write a query or a mutation.", "graphql")
    if declared.kind == "mutation" and not capability.is_action:
        raise mistake("A mutation is an action. Write `kind: action`.", "graphql")
    if (request.method or "POST").upper() != "POST":
        raise mistake("A GraphQL operation is sent by POST. Remove this.", "method")
    if isinstance(request.variables, dict):
        for name in request.variables:
            if name not in declared.variables:
                message = f"The operation declares no ${name}. {suggest(name, declared.variables)}"
                raise mistake(message, "variables", name)
        for name, is_required in declared.variables.items():
            if is_required and name not in request.variables:
                raise mistake(f'The operation needs ${name}. Add {name}: "{{{name}}}" under `variables`.', "graphql")


@functools.lru_cache(maxsize=2048)
def _declared_by(text: str) -> _Declared:
    import graphql

    try:
        document = graphql.parse(text, no_location=True)
    except (graphql.GraphQLSyntaxError, RecursionError) as error:
        raise mistake(f"This is not GraphQL. {str(error).splitlines()[0]}", "graphql") from None
    if (operation := graphql.get_operation_ast(document)) is None:
        raise mistake("Write exactly one operation, and the fragments that it uses.", "graphql")
    variables = {
        each.variable.name.value: isinstance(each.type, graphql.NonNullTypeNode) and each.default_value is None
        for each in operation.variable_definitions or ()
    }
    return _Declared(operation.operation.value, variables)


class GraphqlReplies:
    def __init__(self, upstream: str, capability: Capability) -> None:
        self._upstream = upstream
        self._is_action = capability.is_action
        self._response = capability.response

    def checked(self, reply: Reply) -> Reply:
        """Raises `Failure` unless the reply is a whole answer, or its status already says that it is not."""
        body = reply.body if isinstance(reply.body, dict) else {}
        data, errors = body.get("data"), _listed(body.get("errors"))
        if errors:
            raise self._failed(reply, data, errors)
        if not 200 <= reply.status < 300:
            return reply
        if not isinstance(data, dict):
            message = f"{self._upstream} answered {reply.status} with neither data nor errors, which is not GraphQL."
            raise Failure(Code.UPSTREAM_ERROR, message, "Tell the operator.", effect=Effect.UNKNOWN, reply=reply)
        if self._is_action and self._response.success_when is None and (refusals := list(_refusals(data))):
            raise self._refused(reply, data, refusals)
        return reply

    def _failed(self, reply: Reply, data: Json, errors: list[Json]) -> Failure:
        codes = {_STATUSES.get(_code_of(error).upper().replace("-", "_")) for error in errors}
        has_data = _holds_a_value(data)
        status = (codes.pop() if len(codes) == 1 and not has_data else None) or reply.status
        failure = ResponseClassifier(self._upstream, self._response).status_failure(
            Reply(reply.body, status, reply.headers)
        )
        if 200 <= status < 300:
            failure.effect = effect_of_unmet(reply, "body.errors", errors, None)
        if _has_run(reply.body, errors):
            failure.effect = Effect.UNKNOWN
        if has_data:
            failure.data = self._result_in(reply)
            failure.suggestion = "Its data is incomplete: a null or a gap there may stand for one of these errors."
        what = "answered only in part" if has_data else "reported a failure"
        under = "" if 200 <= reply.status < 300 else f" ({reply.status})"
        failure.message = f"{self._upstream} {what}{under}: {_in_words(errors)}."
        return failure

    def _refused(self, reply: Reply, data: JsonObject, refusals: list[tuple[str, list[Json]]]) -> Failure:
        errors = [error for _, found in refusals for error in found]
        failure = Failure(
            Code.UPSTREAM_ERROR,
            f"{self._upstream} reported a failure: {_in_words(errors)}.",
            "Do not repeat the call unchanged.",
            effect=Effect.UNKNOWN,
            reply=reply,
        )
        # Mutations in one operation run in turn, and one that is refused does not stop the others.
        if data.keys() - {"__typename"} <= {name for name, _ in refusals} and all(
            map(_is_bare_refusal, _payloads(data))
        ):
            failure.effect = effect_of_unmet(Reply({"errors": errors}, reply.status), "body.errors", errors, None)
        else:
            failure.data = self._result_in(reply)
        return failure

    def _result_in(self, reply: Reply) -> Json:
        """Shaped as a result is, because the allowlist that it must pass is written for results."""
        if self._response.extract is None:
            return {"data": reply.body["data"]}
        with suppress(ValueError):
            return self._response.extract.search(reply.facts())
        return None


def _has_run(body: JsonObject, errors: list[Json]) -> bool:
    """A refused request has no `data`. Some servers send null, and then only a place in the operation tells."""
    if body.get("data") is not None or any(isinstance(each, dict) and _is_field_error(each) for each in errors):
        return True
    return "data" in body and not all(isinstance(each, dict) and _is_request_error(each) for each in errors)


def _is_field_error(error: JsonObject) -> bool:
    # graphql-ruby gives a path to mistakes in the operation too, and that path starts with the operation's kind.
    path = error.get("path")
    if _code_of(error) == "unexpected":  # Hasura's word for a failure in a handler that it called
        return True
    return bool(path) and isinstance(path, list) and as_text(path[0]).split(" ")[0] not in ("query", "mutation")


def _is_request_error(error: JsonObject) -> bool:
    return bool(error.get("locations")) or _code_of(error).upper() in _STATUSES


def _refusals(data: JsonObject) -> Iterator[tuple[str, list[Json]]]:
    """Each field whose payload says no, with its errors. A field may be a namespace that holds the mutations."""
    for name, payload in data.items():
        if not isinstance(payload, dict):
            continue
        if errors := _errors_in(payload):
            yield name, errors
        elif len(payload) == 1:
            yield from ((name, errors) for _, errors in _refusals(payload))


def _errors_in(payload: JsonObject) -> list[Json]:
    if _is_error_object(payload):
        return [payload]
    if payload.get("id") is not None:  # a record's `errors` or `success` are about the record
        return _listed(payload.get("userErrors"))
    if any(payload[key] is True for key in filter(names_success, payload)):
        return []
    errors = [each for key in filter(names_errors, payload) for each in _listed(payload[key])]
    denials = [f"{key} is false" for key in filter(names_success, payload) if payload[key] is False]
    return errors or [payload.get("message") or denial for denial in denials]


def _is_error_object(payload: JsonObject) -> bool:
    return bool(names_error_type(as_text(payload.get("__typename", ""))))


def _payloads(data: JsonObject) -> Iterator[Json]:
    for name, member in data.items():
        if isinstance(member, dict) and not _errors_in(member):
            yield from _payloads(member)
        elif name != "__typename":
            yield member


def _is_bare_refusal(payload: JsonObject) -> bool:
    """Errors alone prove nothing if the operation did not ask what was made, as some items of a batch may have been."""
    verdicts = {key for key in payload if names_errors(key) or names_success(key)}
    results = [
        payload[key] for key in payload.keys() - verdicts - {"__typename", "clientMutationId", "message", "code"}
    ]
    is_stated = bool(results) or any(map(names_success, verdicts))
    return _is_error_object(payload) or (is_stated and not _holds_a_value(results))


def _holds_a_value(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_a_value, value.values() if isinstance(value, dict) else value))
    return value is not None


def _listed(errors: Json) -> list[Json]:
    if isinstance(errors, list):
        return errors
    return [errors] if errors and isinstance(errors, dict | str) else []


def _code_of(error: Json) -> str:
    match error:
        case (
            {"extensions": {"code": str(code)}} | {"code": str(code)} | {"type": str(code)} | {"__typename": str(code)}
        ):
            return code
    return ""


def _in_words(errors: list[Json]) -> str:
    """Only an error's place, message and code. Its other members have passed no allowlist."""
    texts = list(dict.fromkeys(map(_error_in_words, errors)))
    more = f"; and {len(texts) - MAX_ERRORS_QUOTED} more" if len(texts) > MAX_ERRORS_QUOTED else ""
    return "; ".join(texts[:MAX_ERRORS_QUOTED]) + more


def _error_in_words(error: Json) -> str:
    members = error if isinstance(error, dict) else {"message": error}
    place = members.get("path") or members.get("field") or []
    path = ".".join(map(as_text, place if isinstance(place, list) else [place]))[:100]
    said = members.get("message")
    words = preview(" ".join(said.split()), 300) if isinstance(said, str) else "an error"
    return words + (f" at {path}" if path else "") + (f" ({code[:60]})" if (code := _code_of(error)) else "")
