"""`reach.fetch`: reads more of a result that did not fit."""

from collections.abc import Awaitable, Callable
from functools import partial

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import MIN_TOKENS, ResultSpec
from agent_reach.common import exact_json
from agent_reach.common.built_ins import FETCH
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.policy.end_users import WITHHELD_FROM_ANOTHER, belongs_to_another, policy_hash_in
from agent_reach.core.results import query
from agent_reach.core.results.excerpts import lines_of, matches_in
from agent_reach.core.results.gate import LIFETIME, page
from agent_reach.core.results.trimming import Gated
from agent_reach.runtime.memory import reserve_to_decode, reserve_to_read
from agent_reach.runtime.offload import offload
from agent_reach.v1.sidecar_pb2 import Media
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.results.files import fetched_file
from sidecar.features.results.gating import token_budget
from sidecar.features.results.refs import Refs, policy_hash_of
from sidecar.pipeline.call import Call, Judged, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.pipeline.table import Table

_CAPABILITY = Capability(
    kind="query",
    description="Read or search a partial result by its ref.",
    input={
        "type": "object",
        "properties": {
            "ref": {"type": "string", "maxLength": 100},
            "find": {"type": "string", "maxLength": 500, "description": "Text. Gives matching lines or records."},
            "lines": {"type": "string", "description": "Of its long text, such as 120-180."},
            "path": {
                "type": "string",
                "maxLength": query.MAX_LENGTH,
                "description": "JMESPath, applied first: [3].body or items[?state=='open'].[id, title].",
            },
            "offset": {
                "type": "integer",
                "minimum": 0,
                "maximum": 10**9,
                "description": "Records, matches or characters to skip.",
            },
            "max_tokens": {"type": "integer", "description": "For more room."},
        },
        "required": ["ref"],
    },
)
_UNLIMITED = 2**40
_PACKING = 5  # how many times smaller JSON usually is when compressed
_ONE_PAGE = "This ref holds only one page of the list."
_GET_IT_AGAIN = "If it came from a query, call that again. Do not repeat an action."


class Fetch:
    def __init__(
        self,
        refs: Refs,
        table: Table,
        end_users: EndUsers,
        judge: Callable[[Call, tuple[Judged, ...]], Awaitable[None]],
    ) -> None:
        self._judge = judge
        self._refs, self._table, self._end_users = refs, table, end_users
        self.built_in = BuiltIn(FETCH, _CAPABILITY, self._handle)

    async def _handle(self, call: Call) -> Result:
        ref = call.params["ref"].strip()
        name, dot, _ = ref.partition(".")
        kept = await self._refs.load(name, call.request.context)
        if kept is None or (dot and not kept.holds_files):
            message = f"ref: no result has this ref. A result is kept for up to {LIFETIME // 60} minutes."
            raise Failure(Code.INVALID_PARAMS, message, f"Check the ref. {_GET_IT_AGAIN}")
        plan = self._table.look_up(kept.capability)
        plan.standing.check()
        await self._end_users.check(call, plan.name, access_label=kept.access_label)
        if belongs_to_another(kept.access_label, call.end_user):
            raise Failure(Code.NOT_ALLOWED, f"ref: {WITHHELD_FROM_ANOTHER}", _GET_IT_AGAIN)
        call.made_from = {plan.name: policy_hash_in(kept.access_label), **kept.made_from}
        for capability, policy_hash in call.made_from.items():
            (origin := self._table.look_up(capability)).standing.check()
            if policy_hash_of(origin) != policy_hash:
                message = f"What this agent may see of {capability} has changed since the result was kept."
                raise Failure(Code.NOT_ALLOWED, message, _GET_IT_AGAIN)
        await self._judge(call, kept.judged)
        call.notes["fetched"] = plan.name
        call.is_reread = bool(kept.received_by) and kept.received_by == call.request.run_id
        call.brings_untrusted = call.is_reread and kept.is_untrusted

        tokens, note = _room(call, plan.capability.result)
        more = _ONE_PAGE if kept.one_page else ""
        budget = (
            _UNLIMITED
            if call.request.full or call.parent
            else token_budget(tokens, kept.source, more + note, (), truncated=True)
        )
        await reserve_to_read(_PACKING * len(kept.compressed), buffered=len(kept.compressed))
        await reserve_to_decode(data_json := await offload(kept.data_json), unsolicited=True)
        media: list[Media] = []
        if kept.holds_files:
            data_json, media = await offload(partial(fetched_file, data_json, ref, whole=budget == _UNLIMITED))
        gated, data = await offload(lambda: _read(data_json, call, budget))
        return Result(
            data,
            summary=" ".join(filter(None, [more, gated.summary, note if gated.truncated else ""])),
            more=more,
            source=kept.source,
            data_json=gated.data_json,
            truncated=gated.truncated,
            ref=ref,
            media=media,
        )


def _room(call: Call, spec: ResultSpec) -> tuple[int, str]:
    """The tokens that a fetch may take, with a note if it asked for more. The agent's code may set any ceiling."""
    usual = call.request.max_tokens or spec.max_tokens
    ceiling = call.request.max_tokens or max(spec.max_fetch_tokens, usual)
    asked = int(call.params.get("max_tokens") or usual)
    return max(min(asked, ceiling), MIN_TOKENS), f"max_tokens is at most {ceiling}." if asked > ceiling else ""


def _read(data_json: bytes, call: Call, tokens: int) -> tuple[Gated, exact_json.Json]:
    value, params = exact_json.loads(data_json), call.params
    find, lines, offset = params.get("find"), params.get("lines", "").strip(), int(params.get("offset", 0))
    try:
        if path := params.get("path", "").strip():
            value = query.query(path, value, len(data_json))
        if find:
            gated = matches_in(value, find, lines, offset, tokens)
        else:
            gated = lines_of(value, lines, tokens) if lines else page(value, offset, tokens, brief=call.request.brief)
    except ValueError as error:
        raise invalid_params(f"{str(error).rstrip('.')}.") from None
    return gated, exact_json.loads(gated.data_json)
