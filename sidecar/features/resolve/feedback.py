"""`reach.feedback`: says whether a capability was the right one, since a wrong one can succeed too."""

from agent_reach.catalog.model import Capability
from agent_reach.common.failure import invalid_params
from agent_reach.core.search.answers import MAX_INTENT, Question
from agent_reach.core.search.text import redact
from sidecar.features.resolve.resolver import Resolver
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.pipeline.table import Table

_CAPABILITY = Capability(
    kind="query",  # it reaches no upstream, and repeating it changes nothing
    description="Say whether a capability that a search offered was the right one, so that later searches improve.",
    input={
        "type": "object",
        "properties": {
            "capability": {"type": "string", "maxLength": 256},
            "helpful": {"type": "boolean", "description": "False if it was the wrong one, even if its call succeeded."},
            "intent": {
                "type": "string",
                "maxLength": MAX_INTENT,
                "description": "What was searched for. By default, the last search that led to this capability.",
            },
        },
        "required": ["capability", "helpful"],
    },
)


class Feedback:
    def __init__(self, resolver: Resolver, table: Table) -> None:
        self._resolver, self._table = resolver, table
        self.built_in = BuiltIn("reach.feedback", _CAPABILITY, self._handle)

    async def _handle(self, call: Call) -> Result:
        given, helpful = call.params.get("intent", ""), call.params["helpful"]
        if given:
            call.params = {**call.params, "intent": redact(given)}  # as the audit will keep it
        name = self._table.look_up(call.params["capability"]).name
        intent = redact(Question.of(given).intent if given else self._last_intent(call, name))
        await self._resolver.reports.judged(name, intent, helpful=helpful)
        await self._resolver.reload_learned()
        return Result({"capability": name, "intent": intent, "learned": helpful})

    def _last_intent(self, call: Call, name: str) -> str:
        offers = self._resolver.attribution.offers(call)
        led_to_it = [offer for offer in offers if offer.taken == name] or [o for o in offers if name in o.candidates]
        if not led_to_it:
            raise invalid_params(f"intent: it is needed, because no recent Resolve in this run offered {name}.")
        return led_to_it[0].intent
