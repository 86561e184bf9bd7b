"""Replays recorded calls under a catalog, with the logic that a sidecar uses. It does no I/O, so it sends nothing."""

from datetime import datetime
from functools import cache, partial

from agent_reach.catalog.model import Catalog
from agent_reach.catalog.scalars import money
from agent_reach.cli.replay.verdict import Verdict, is_whole
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.common.params.secrets import A_SECRET, MASK
from agent_reach.core.audit.capture import REQUEST_PART, RESULT_PART, Capture
from agent_reach.core.audit.record import CUT
from agent_reach.core.params.mapping import Inbound
from agent_reach.core.preflight.entitlements import CatalogEntitlements, Entitlement, Entitlements
from agent_reach.core.preflight.preflight import Preflight
from agent_reach.core.results.gate import Gate
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply


def can_replay(record: JsonObject) -> bool:
    """Whether the catalog decided this call. An operator's change or an overloaded sidecar's refusal is left out."""
    if record["capability"].startswith("reach."):
        return False
    if not record["kind"]:
        return bool(record["code"] == Code.NOT_ALLOWED)
    decided = record["policy"]["verdict"] == "allowed" or record["code"] in (Code.NOT_ALLOWED, Code.INVALID_PARAMS)
    return record["kind"] in ("query", "action") and decided


class Replayer:
    def __init__(self, catalog: Catalog) -> None:
        self._entitlements = cache(partial(CatalogEntitlements, catalog))
        self._comparison = cache(_Comparison)

    def replay(self, record: JsonObject) -> Verdict:
        verdict, entitlements = Verdict(record), self._entitlements(record["agent"])
        try:
            entitlement = entitlements.look_up(record["capability"], direct=not record["nested"])
        except Failure as failure:
            _compare_admission(verdict, failure)
        else:
            self._comparison(entitlements, entitlement).replay(verdict)
        return verdict


class _Comparison:
    """Replays the records of one agent's calls of one capability."""

    def __init__(self, entitlements: Entitlements, entitlement: Entitlement) -> None:
        self._entitlements, self._entitlement = entitlements, entitlement
        self._capability, self._capture = entitlement.capability, Capture(entitlement.capability)

    def replay(self, verdict: Verdict) -> None:
        record = verdict.record
        given, context = record["given"], record["context"]
        if CUT in given or A_SECRET in str(record["details"].get("message")):
            return verdict.unknown.append("the parameters, which are masked or cut in the record")
        try:
            params = self._entitlement.admit(given, context)
        except Failure as failure:
            if not is_whole(given) and (A_SECRET in failure.message or MASK in failure.message):
                return verdict.unknown.append("the parameters, which are masked in the record")
            return _compare_admission(verdict, failure)
        verdict.params = params if is_whole([params, context]) else None
        _compare_admission(verdict, None)
        if record["policy"]["verdict"] == "allowed":
            verdict.compare("kind", record["kind"], self._capability.kind)
            verdict.compare("params", record["params"], self._entitlement.parameters.secrets.masked(params))
            self._compare_policy(verdict, params)
            if not self._is_refused_by_preflight(verdict):
                self._compare_answer(verdict)
        return None

    def _is_refused_by_preflight(self, verdict: Verdict) -> bool:
        """Whether the call is refused whatever has been spent, such as by `max_cost` or for an ungranted step."""
        record = verdict.record
        if verdict.params is None:
            return False
        preflight = Preflight(
            self._entitlements,
            record["run_id"],
            record["context"],
            _moment_of(record),
            for_guard="guard" in record["details"],
        )
        forecast = preflight.of_admitted(self._entitlement, verdict.params)
        if refusal := forecast.refusal:
            verdict.compare_outcome(refusal.code, refusal.message)
            verdict.params = None
        elif record["code"] == Code.PRECONDITION_FAILED and not (record["attempts"] or forecast.awaits_answers):
            verdict.differs("outcome", record["code"], "its preconditions hold")
        return refusal is not None

    def _compare_policy(self, verdict: Verdict, params: JsonObject) -> None:
        record = verdict.record
        needed = record["code"] == Code.APPROVAL_REQUIRED or "approved" in record["details"]
        if held := record["details"].get("held"):
            if rule := self._entitlement.agent.after_untrusted:
                verdict.unknown.append(f"whether `after_untrusted: {rule}` would hold it again. It was held: {held}")
            else:
                verdict.differs("held", held, "the agent has no `after_untrusted`")
        elif needed or record["attempts"] or not record["code"]:  # otherwise the call may have ended earlier
            needs = bool(self._entitlement.approvals_due(params, record["context"], _moment_of(record)))
            verdict.compare("needs approval", needed, needs)
        paid, price = record["cost"] - record["nested_cost"], money(self._capability.cost.micros)
        if paid != price and len(record["attempts"]) == 1 and not (record["code"] or self._capability.variants):
            verdict.differs("cost", paid, price)
        if record["recipe"][REQUEST_PART] != self._capture.recipe[REQUEST_PART]:
            verdict.differs("request", "as recorded", "its definition has changed")

    def _compare_answer(self, verdict: Verdict) -> None:
        record, capability = verdict.record, self._capability
        if record["recipe"][RESULT_PART] == self._capture.recipe[RESULT_PART] or not record["attempts"]:
            return None
        reply = record["replies"][-1] if record["replies"] else {}
        if "body" not in reply:
            return verdict.unknown.append("the result, whose rules have changed: no raw reply was kept")
        if capability.result.redact and capability.result.redact.detect_with:
            return verdict.unknown.append("the result, whose rules have changed: it takes a detector's answer")
        follows_pages = capability.paging and capability.paging.follow
        if follows_pages or capability.batch or capability.job or "headers" in repr(capability.response):
            return verdict.unknown.append("the result, whose rules have changed: it takes more than one reply's body")
        try:
            result = self._result_of(Reply(reply["body"], reply["status"]), record)
        except Failure as failure:
            doubtful = capability.is_action and failure.effect is Effect.UNKNOWN
            verdict.compare_outcome(Code.OUTCOME_UNKNOWN if doubtful else failure.code, failure.message)
            return None
        return verdict.compare_result(result, self._capture) if verdict.compare_outcome("", "") else None

    def _result_of(self, reply: Reply, record: JsonObject) -> bytes:
        capability, position = self._capability, record["details"].get("variant")
        variant = dict(enumerate(capability.variants)).get(position)
        response = (variant and variant.response) or capability.response
        data = ResponseClassifier(capability.connector or "", response).result_of(reply)
        data = OutputFilter(capability).result(Inbound(capability).apply(data)[0])
        if not is_gated(record):
            return exact_json.encode(data)
        gate, tokens = Gate(capability.result), record["details"].get("max_tokens") or capability.result.max_tokens
        return gate.fit(gate.arrange(data), tokens, brief="brief" in record["details"]).data_json


def _moment_of(record: JsonObject) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


def is_gated(record: JsonObject) -> bool:
    """Whether the record's result is the one that the gate trimmed."""
    return record["kind"] == "query" and not record["nested"] and "full" not in record["details"]


def _compare_admission(verdict: Verdict, refusal: Failure | None) -> None:
    before = "allowed" if verdict.record["policy"]["verdict"] == "allowed" else verdict.record["code"]
    if before != (refusal.code if refusal else "allowed"):
        verdict.differs("verdict", before, str(refusal or "allowed"))
