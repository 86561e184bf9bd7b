"""The response classifier: whether a reply is a success, and if it is not, the failure that it stands for."""

import re
import time
from email.utils import mktime_tz, parsedate_tz

from agent_reach.catalog.expressions import ExpressionError
from agent_reach.catalog.results import ResponseSpec
from agent_reach.common.exact_json import Json, preview
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.replies.effects import effect_of_status, effect_of_unmet
from agent_reach.replies.reply import Reply

_EXPLAINING_KEYS = ("message", "msg", "error_description", "error", "errors", "detail", "title", "reason")
_NOT_ACCEPTED = "The connector's credential was not accepted for this. Tell the operator."
_CLASSES = {
    "transient": (Cause.TRANSIENT, "Try again later."),
    "recoverable": (Cause.CREDENTIAL, _NOT_ACCEPTED),
    "permanent": (Cause.PERMANENT, "Do not repeat the call unchanged."),
}
_EFFECTS = {"none": Effect.NONE, "unknown": Effect.UNKNOWN, "applied": Effect.APPLIED}
_SECONDARY_LIMIT_WAIT = 60.0  # what GitHub asks for when it names no time


class ResponseClassifier:
    def __init__(self, upstream: str, spec: ResponseSpec) -> None:
        self._upstream = upstream
        self._condition = spec.success_when
        self._extract = spec.extract
        self._rules = spec.errors
        # A condition on the status replaces the usual rule. Any other adds to it.
        self._needs_2xx = not (self._condition and "status" in self._condition.source)

    def result_of(self, reply: Reply) -> Json:
        """The result that a successful reply carries. Raises `Failure` for any other."""
        unmet = self._condition.unmet(reply.facts()) if self._condition else None
        if not 200 <= reply.status < 300 and (self._needs_2xx or unmet):
            raise self.by_the_rules(self.status_failure(reply), reply)
        if unmet:
            raise self.by_the_rules(self._business_failure(reply, *unmet), reply)
        if self._extract is None:
            return reply.body
        try:
            return self._extract.search(reply.facts())
        except ExpressionError as error:
            message = f"{self._upstream} succeeded, but the catalog's `extract` cannot read any reply: {error}"
            raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED) from None
        except ValueError as error:
            message = f"{self._upstream} succeeded, but its reply has an unexpected shape: {error}."
            raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED) from None

    def _business_failure(self, reply: Reply, expression: str, found: Json) -> Failure:
        shown = "set" if found and isinstance(found, (dict, list)) else preview(found)  # its fields passed no allowlist
        explanation = _explanation(reply.body) or (_explanation(found) if shown == "set" else "")
        message = f"{self._upstream} reported a failure ({expression} is {shown}){explanation}."
        effect = effect_of_unmet(reply, expression, found, self._extract)
        failure = Failure(Code.UPSTREAM_ERROR, message, reply=reply, effect=effect)
        _classify(failure, "permanent", reply)
        return failure

    def status_failure(self, reply: Reply, status_name: str = "") -> Failure:
        """`status_name` is another protocol's own word for the status."""
        status = reply.status
        message = f"{self._upstream} answered {status_name or status}{_explanation(reply.body)}."
        advice = "Check the parameters before calling again."
        failure = Failure(Code.UPSTREAM_ERROR, message, advice, reply=reply, effect=effect_of_status(reply))
        if status == 403 and _is_rate_limit(reply):
            # Retries, breakers and probes know a rate limit by its usual status.
            failure.reply = Reply(reply.body, 429, reply.headers)
            _classify(failure, "transient", reply)
        elif status in (408, 429) or status >= 500:
            _classify(failure, "transient", reply)
        elif status == 401:
            _classify(failure, "recoverable", reply)
        elif status == 403:
            failure.suggestion = _NOT_ACCEPTED
        return failure

    def by_the_rules(self, failure: Failure, reply: Reply) -> Failure:
        """Applies the capability's own reading of an error."""
        if rule := next((rule for rule in self._rules if rule.when.holds(reply.facts())), None):
            if rule.treat_as:
                _classify(failure, rule.treat_as, reply)
            if rule.effect:
                failure.effect, failure.effect_is_declared = _EFFECTS[rule.effect], True
            if failure.effect is Effect.APPLIED:
                _classify(failure, "permanent", reply)
                failure.message += " The action took effect."
                failure.suggestion = "Do not repeat it."
            if meaning := (rule.meaning or "").strip():
                failure.message = f"{meaning}{'' if meaning[-1] in '.!?。！？' else '.'} {failure.message}"
            failure.code = rule.code or failure.code
            failure.suggestion = rule.suggestion or failure.suggestion
        return failure


def _classify(failure: Failure, error_class: str, reply: Reply) -> None:
    failure.cause, failure.suggestion = _CLASSES[error_class]
    failure.retryable = failure.cause is Cause.TRANSIENT
    failure.retry_after = _wait_asked_for(reply) if failure.retryable else 0.0


def _is_rate_limit(reply: Reply) -> bool:
    """GitHub, among others, answers 403 for one. It sends the time of the next reset with every reply."""
    return "retry-after" in reply.headers or _is_used_up(reply) or _is_secondary_limit(reply)


def _is_used_up(reply: Reply) -> bool:
    return reply.headers.get("x-ratelimit-remaining") == "0"


def _is_secondary_limit(reply: Reply) -> bool:
    return "secondary rate limit" in _explanation(reply.body)


def _wait_asked_for(reply: Reply) -> float:
    if header := reply.headers.get("retry-after"):
        return _retry_after(header)
    if _is_used_up(reply) and re.fullmatch(r"\d{1,13}(\.\d+)?", reset := reply.headers.get("x-ratelimit-reset", "")):
        # Servers give seconds to wait, or a Unix time in seconds or milliseconds.
        number = float(reset)
        return number if number < 1e9 else max(0.0, (number if number < 1e12 else number / 1000) - time.time())
    return _SECONDARY_LIMIT_WAIT if _is_secondary_limit(reply) else 0.0


def _explanation(body: Json) -> str:
    """The upstream's own words for an error. The rest of its body has passed no allowlist, so it stays out."""
    while isinstance(body, (dict, list)) and body:
        body = body[0] if isinstance(body, list) else next((body[k] for k in _EXPLAINING_KEYS if body.get(k)), None)
    return f": {preview(' '.join(body.split()), 300)}" if isinstance(body, str) and body.strip() else ""


def _retry_after(header: str) -> float:
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header[:9])
    try:
        return max(0.0, mktime_tz(date) - time.time()) if (date := parsedate_tz(header)) else 0.0
    except (ValueError, OverflowError):
        return 0.0
