"""One imagined call: its preflight's verdict, and each check on the way to it in an operator's words."""

import difflib
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from msgspec.structs import asdict

from agent_reach.catalog.model import Capability, Catalog, Grant
from agent_reach.catalog.origins import Origins
from agent_reach.catalog.scalars import money
from agent_reach.common import exact_json
from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.common.params.reading import parse_params
from agent_reach.common.problems import suggest
from agent_reach.core.limits.rules import check_given_budget
from agent_reach.core.policy import approvals
from agent_reach.core.policy.end_users import provider_for
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.entitlements import CatalogEntitlements, Entitlement
from agent_reach.core.preflight.forecast import Forecast, has_headroom
from agent_reach.core.preflight.preflight import Preflight
from agent_reach.core.untrusted.calls import Guard, is_checked
from agent_reach.core.untrusted.notes import Run
from agent_reach.core.untrusted.values import Wording
from agent_reach.core.untrusted.verdict import Check
from agent_reach.v1.explain_pb2 import ExplainRequest, Explanation
from agent_reach.v1.untrusted_pb2 import RunStanding

_ALIKE = 0.8


class Case:
    """Only a control plane knows `pauses`. Raises `ValueError` for a question that the catalog cannot answer."""

    def __init__(self, catalog: Catalog, request: ExplainRequest, pauses: Sequence[Pause] | None = None) -> None:
        self._catalog, self._request, self._pauses = catalog, request, pauses
        self.agent, self._name, self._context = _agent(catalog, request.agent), request.capability, request.context
        if self._name.startswith(BUILT_IN_PREFIX):
            raise ValueError(f"{self._name} is built in. Only the catalog's own capabilities can be explained.")
        self._entitlements = CatalogEntitlements(catalog, self.agent, pauses or ())
        self._answer = Explanation(agent=self.agent, capability=self._name)
        self._moment = time.time()
        preflight = Preflight(
            self._entitlements, request.run_id, self._context, self._moment, run_budget=request.run_budget
        )
        if request.run_budget:
            try:
                check_given_budget(request.run_budget, request.run_id)
            except Failure as failure:
                raise ValueError(failure.message) from None
        try:
            self._forecast = preflight.of_request(self._name, parse_params(request.params_json))
        except Failure as failure:
            self._forecast = Forecast(check="admission", refusal=failure)
        self.check = self._check_for_untrusted()

    def _check_for_untrusted(self) -> Check | None:
        """None unless the call is admitted, and `after_untrusted` applies to it."""
        request = self._request
        try:
            entitlement = self._entitlements.look_up(self._name)
            params = entitlement.admit(parse_params(request.params_json), self._context)
        except Failure:
            return None
        capability, intake = entitlement.capability, entitlement.parameters
        if not (entitlement.agent.after_untrusted and is_checked(self._name, capability)):
            return None
        targets = Guard(capability, intake, entitlement.policy.bound).targets(params, Wording(request.user_request))
        return Check(capability, Run.of(request.run_id, self._context), targets, intake.secrets.quoted)

    def counters(self) -> list[str]:
        """The keys of the budgets and quotas that the call would draw on."""
        return [need.key for need in self._forecast.needs]

    def explain(
        self, spent: Mapping[str, int] | None, origins: Origins | None = None, standing: RunStanding | None = None
    ) -> Explanation:
        """If a control plane was asked, `spent` has each of `counters`, and `standing` answers `check`."""
        forecast, asks = self._forecast, list[str]()
        try:
            asks = forecast.fit(spent or {})
            self._answer.code = Code.APPROVAL_REQUIRED if asks else ""
        except Failure as failure:
            self._answer.code = failure.code
        if entitlement := self._describe_grants():
            self._describe_user()
            self._describe_pauses(entitlement.capability)
            params = self._describe_parameters(entitlement)
            if params is not None and forecast.check != "admission":
                self._describe_untrusted(entitlement, standing)
                self._describe_approvals(entitlement, params, asks or forecast.approvals)
                self._describe_rules(entitlement, params)
                self._describe_forecast(entitlement, spent)
        self._describe_origins(origins or {})
        return self._answer

    def _describe_origins(self, origins: Origins) -> None:
        if (capability := self._catalog.capabilities.get(self._name)) is None:
            return
        connector = self._catalog.connectors.get(capability.connector or "")
        for check, section, name in (
            ("capability", "capabilities", self._name),
            ("connector", "connectors", capability.connector),
            ("credential", "credentials", connector and connector.credential),
        ):
            for each in origins.get(section, {}).get(name or "", ()):
                what = (
                    f"{each.setting}: {each.value} is from the override" if each.setting else f"The rest of {name} is"
                )
                self._note(check, "set", f"{what} at {each.where}.")
        if redact := self._catalog.agents[self.agent].redact:
            for key, hidden in asdict(redact).items():
                if hidden:
                    shown = exact_json.preview([str(each) for each in hidden])
                    self._note("agent", "set", f"redact.{key}: {shown} is from the agent {self.agent}.")

    def _describe_grants(self) -> Entitlement | None:
        capability, agent = self._catalog.capabilities.get(self._name), self._catalog.agents[self.agent]
        entitlement, refusal = None, ""
        try:
            entitlement = self._entitlements.look_up(self._name)
        except Failure as failure:
            refusal = failure.message
        if capability:
            matching = GrantIndex(agent).matching(self._name, capability)
            for index, grant in enumerate(agent.allow):
                title = f"allow[{index}] {label(grant)}"
                if grant in matching:
                    self._note("grant", "near" if refusal else "ok", f"{title} matches.")
                elif refusal and (miss := near_miss(grant, self._name, capability)):
                    self._note("grant", "near", f"{title} does not match: {miss}.")
        if capability is None:
            self._note("capability", "no", f"{refusal} {suggest(self._name, self._catalog.capabilities)}")
        elif refusal:
            self._note("grant", "no", refusal)
        return entitlement

    def _describe_user(self) -> None:
        if provider := provider_for(self._catalog, self.agent):
            filled = ", ".join(f"context.{key}" for key in provider.claims)
            detail = f"The call needs a token from {provider.issuer}, which sets {filled}. Here, --context does."
            self._note("user", "later", detail)

    def _describe_pauses(self, capability: Capability) -> None:
        if self._pauses is None:
            self._note("pause", "later", "Pauses are known only to a control plane.")
            return
        stopping = [pause for pause in self._pauses if pause.stops(self.agent, self._name, capability)]
        for pause in stopping:
            self._note("pause", "no", pause.refusal().message)
        if not stopping:
            self._note("pause", "ok", "Nothing pauses it.")

    def _describe_parameters(self, entitlement: Entitlement) -> JsonObject | None:
        """Admission, a part at a time. Returns the parameters that would be sent, if it passes."""
        policy, secrets, check = entitlement.policy, entitlement.parameters.secrets, "parameters"
        try:
            given, check = parse_params(self._request.params_json), "context"
            bound, check = policy.bind(given, self._context), "parameters"
            if policy.context_keys:
                binds = f", and sets {', '.join(policy.bound)}" if policy.bound else ""
                self._note("context", "ok", f"It has {', '.join(policy.context_keys)}{binds}.")
            params, check = entitlement.parameters.checked(bound), "constraints"
            self._note("parameters", "ok", f"They are read as {exact_json.preview(secrets.masked(params), 300)}.")
            policy.check(params, secrets)
        except Failure as failure:
            self._note(check, "no", failure.message)
            return None
        if constrained := dict.fromkeys(name for grant in entitlement.grants for name in grant.params):
            self._note("constraints", "ok", f"Those on {', '.join(constrained)} are met.")
        return params

    def _describe_untrusted(self, entitlement: Entitlement, standing: RunStanding | None) -> None:
        if self.check is None:
            return
        if standing is None and self._request.run_id:
            self._note("untrusted", "later", "What the run has received is known only to a control plane.")
        elif not (reason := self.check.reason(standing or RunStanding())):
            is_clean = self._request.run_id and not (standing and standing.untrusted)
            detail = "The run has received no untrusted content." if is_clean else "Each value that needs trust has it."
            self._note("untrusted", "ok", detail)
        elif entitlement.agent.after_untrusted == "deny":
            self._note("untrusted", "no", reason)
            self._answer.code = Code.NOT_ALLOWED
        else:
            self._note("untrusted", "ask", reason)
            self._answer.code = self._answer.code or Code.APPROVAL_REQUIRED

    def _describe_approvals(self, entitlement: Entitlement, params: JsonObject, asks: list[str]) -> None:
        for rule in approvals.rules_of(entitlement.capability, entitlement.grants):
            if not approvals.applies(rule, params, self._context, self._moment):
                self._note("approval", "ok", f"None is needed, unless {rule.when}.")
        for reason in asks:
            self._note("approval", "ask", reason)

    def _describe_rules(self, entitlement: Entitlement, params: JsonObject) -> None:
        """The preconditions that hold with no query. One that does not is the forecast's refusal."""
        subject = entitlement.subject(self.agent, params, self._request.run_id, self._context, self._moment)
        for spec in entitlement.preconditions:
            if not subject.applies(spec):
                self._note("precondition", "ok", f"One is skipped, unless {spec.when}.")
            elif spec.capability is None:
                with suppress(Failure):
                    subject.check(spec)
                    self._note("precondition", "ok", f"It holds that {spec.require}.")

    def _describe_forecast(self, entitlement: Entitlement, spent: Mapping[str, int] | None) -> None:
        forecast = self._forecast
        for check, detail in forecast.pending:
            self._note(check, "later", detail)
        if forecast.refusal:
            self._note(forecast.check, "no", forecast.refusal.message)
            return
        if forecast.cost:
            self._note("cost", "ok", f"It costs {money(forecast.cost)}, if nothing is cached and nothing fails.")
            if entitlement.agent.run_budget is not None and not self._request.run_id:
                self._note("limit", "ok", "The run's budget does not apply to a call with no run id.")
        for need in forecast.needs:
            limit = need.limit
            if not has_headroom(need, spent or {}):
                if need is not forecast.waivable:
                    self._note("limit", "no", limit.refusal(0).message)
            elif spent is None:
                self._note("limit", "later", f"{limit.label} must have room.")
            else:
                left = money(limit.size - spent[need.key])
                self._note("limit", "ok", f"{limit.label} has {int(left) if limit.counts_uses else left} left.")

    def _note(self, check: str, verdict: str, detail: str) -> None:
        self._answer.reasons.add(check=check, verdict=verdict, detail=detail)


def _agent(catalog: Catalog, name: str) -> str:
    if not name and len(catalog.agents) == 1:
        return next(iter(catalog.agents))
    if name not in catalog.agents:
        problem = f"No agent is named {name!r}." if name else "Say which agent calls, with --agent."
        raise ValueError(f"{problem} {suggest(name, catalog.agents)}")
    return name


def label(grant: Grant) -> str:
    named = {"capability": grant.capability, "connector": grant.connector}
    options = [f"{key}: {value}" for key, value in named.items() if value]
    options += [f"{key}: true" for key in ("actions", "read_only") if getattr(grant, key)]
    return "{" + ", ".join(options if grant.direct else [*options, "direct: false"]) + "}"


def near_miss(grant: Grant, name: str, capability: Capability) -> str | None:
    """What keeps a grant from matching a capability, if the grant nearly matches."""
    pattern = grant.capability
    if pattern is None:
        return None
    if fnmatchcase(name, pattern):
        return f"it is for another connector than {capability.connector or 'none'}"
    if fnmatchcase(name.lower(), pattern.lower()):
        return "it differs in case"
    stem = pattern.partition("*")[0]
    compared = name if grant.names_one else name[: len(stem)]
    if stem and difflib.SequenceMatcher(None, stem, compared).ratio() >= _ALIKE:
        return "its name is similar"
    return None
