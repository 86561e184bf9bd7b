"""`reach.fetch`: reads more of a result that did not fit."""

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import MIN_TOKENS
from agent_reach.common import exact_json
from agent_reach.common.built_ins import FETCH
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.policy.end_users import WITHHELD_FROM_ANOTHER, belongs_to_another, policy_hash_in
from agent_reach.core.results import query
from agent_reach.core.results.gate import LIFETIME, page
from agent_reach.core.results.trimming import Gated
from agent_reach.runtime.memory import reserve_to_decode, reserve_to_read
from agent_reach.runtime.offload import offload
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.results.gating import token_budget
from sidecar.features.results.refs import Refs, policy_hash_of
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.pipeline.table import Table

_CAPABILITY = Capability(
    kind="query",
    description="Read more of an earlier result that was partial, by its ref: the next page, or just the part needed.",
    input={
        "type": "object",
        "properties": {
            "ref": {"type": "string", "maxLength": 100, "description": "The ref that came with the partial result."},
            "path": {
                "type": "string",
                "maxLength": query.MAX_LENGTH,
                "description": "JMESPath over the whole result, such as [3].body or items[?state=='open'].[id, title].",
            },
            "offset": {
                "type": "integer",
                "minimum": 0,
                "maximum": 10**9,
                "description": "How many records, or characters of a text, to skip. It applies after the path.",
            },
        },
        "required": ["ref"],
    },
)
_UNLIMITED = 2**40
_PACKING = 5  # how many times smaller JSON usually is when compressed
_GET_IT_AGAIN = "If it came from a query, call that again. Do not repeat an action."


class Fetch:
    def __init__(self, refs: Refs, table: Table, end_users: EndUsers) -> None:
        self._refs, self._table, self._end_users = refs, table, end_users
        self.built_in = BuiltIn(FETCH, _CAPABILITY, self._handle)

    async def _handle(self, call: Call) -> Result:
        ref = call.params["ref"].strip()
        kept = await self._refs.load(ref, call.request.context)
        if kept is None:
            message = f"ref: no result has this ref. A result is kept for up to {LIFETIME // 60} minutes."
            raise Failure(Code.INVALID_PARAMS, message, f"Check the ref. {_GET_IT_AGAIN}")
        plan = self._table.look_up(kept.capability)
        plan.standing.check()
        await self._end_users.check(call, plan.name, access_label=kept.access_label)
        if belongs_to_another(kept.access_label, call.end_user):
            raise Failure(Code.NOT_ALLOWED, f"ref: {WITHHELD_FROM_ANOTHER}", _GET_IT_AGAIN)
        if policy_hash_of(plan) != policy_hash_in(kept.access_label):
            message = f"What this agent may see of {plan.name} has changed since the result was kept."
            raise Failure(Code.NOT_ALLOWED, message, _GET_IT_AGAIN)
        call.notes["fetched"] = plan.name

        tokens = max(call.request.max_tokens or plan.capability.result.max_tokens, MIN_TOKENS)
        budget = (
            _UNLIMITED
            if call.request.full or call.parent
            else token_budget(tokens, kept.source, "", (), truncated=True)
        )
        path, offset = call.params.get("path", "").strip(), int(call.params.get("offset", 0))
        await reserve_to_read(_PACKING * len(kept.compressed), buffered=len(kept.compressed))
        await reserve_to_decode(data_json := await offload(kept.data_json), unsolicited=True)
        gated, data = await offload(lambda: _read(data_json, path, offset, budget))
        return Result(
            data,
            summary=gated.summary,
            source=kept.source,
            data_json=gated.data_json,
            truncated=gated.truncated,
            ref=ref,
        )


def _read(data_json: bytes, path: str, offset: int, tokens: int) -> tuple[Gated, exact_json.Json]:
    value = exact_json.loads(data_json)
    try:
        gated = page(query.query(path, value, len(data_json)) if path else value, offset, tokens)
    except ValueError as error:
        raise invalid_params(f"{str(error).rstrip('.')}.") from None
    return gated, exact_json.loads(gated.data_json)
