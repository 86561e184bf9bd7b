"""Lets a call through only once its preconditions have shown that it may be made.

A query that is made for a guard is held to no precondition, or a grant of `*` would ask about its own question.
"""

import time

from cachetools import TTLCache

from agent_reach.catalog.actions import MAX_ANSWER_AGE, Precondition
from agent_reach.common.exact_json import Json, JsonObject, digest, loads
from agent_reach.common.failure import Failure
from agent_reach.core.policy.preconditions import Subject
from agent_reach.templates import compile_value, scope_of
from sidecar.pipeline.call import Call, Handler, Judged, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table

MAX_JUDGED = 20  # of the queries behind one kept result; past that, only the first of each capability is noted
_CACHE_BYTES = 4 * 2**20
_ENTRY_BYTES = 400


class Preconditions:
    def __init__(self, runner: Runner, table: Table) -> None:
        self._runner, self._table = runner, table
        self._answers: TTLCache[str, tuple[float, bytes]] = TTLCache(
            _CACHE_BYTES, MAX_ANSWER_AGE, getsizeof=lambda answer: len(answer[1]) + _ENTRY_BYTES
        )

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            if not call.request.guard:
                await self.check(plan, call, call.params)
                if not plan.capability.is_action:
                    _note(call, Judged(plan.name, plan.parameters.secrets.masked(call.params)))
            return await inner(call)

        return handle if plan.preconditions else inner

    async def check_again(self, call: Call, queries: tuple[Judged, ...]) -> None:
        """For a call that reads what these queries returned earlier. Raises `Failure`."""
        for judged in queries:
            await self.check(self._table.look_up(judged.capability, direct=False), call, judged.params)
            _note(call, judged)

    async def check(self, plan: Plan, call: Call, params: JsonObject) -> None:
        """Raises `Failure` unless a call of `plan` may be made now. The queries are made on behalf of `call`."""
        request = call.request
        subject = plan.subject(self._table.agent, params, request.run_id, request.context, time.time())
        scope = call.scope() if params is call.params else scope_of(params, request.context)
        for spec in filter(subject.applies, plan.preconditions):
            if spec.capability is None:
                subject.check(spec)
                continue
            question = compile_value(spec.params)(subject.scope(spec, scope))
            query = call.child(spec.capability, question, fresh=True, guard="precondition")
            subject.check(spec, await self._answer(spec, subject, query))

    async def _answer(self, spec: Precondition, subject: Subject, query: Call) -> Json:
        if spec.cache is None:
            return (await self._ask(subject, query)).data
        request, now = query.request, time.monotonic()
        asker = [dict(request.context), request.user_token, query.end_user]
        key = digest([self._table.version, request.capability, request.params, *asker])
        if (kept := self._answers.get(key)) and now - kept[0] < spec.cache.seconds:
            return loads(kept[1])
        result = await self._ask(subject, query)
        if len(result.encoded()) + _ENTRY_BYTES <= _CACHE_BYTES:
            self._answers[key] = now, result.encoded()
        return result.data

    async def _ask(self, subject: Subject, query: Call) -> Result:
        try:
            result = await self._runner.nested(query)
        except Failure as failure:
            raise subject.unchecked(failure) from None
        if result.degraded:
            raise subject.degraded()
        return result


def _note(call: Call, judged: Judged) -> None:
    """On the outermost call, whose result may be kept under a ref."""
    while call.parent:
        call = call.parent
    is_first = all(each.capability != judged.capability for each in call.judged)
    if is_first or (len(call.judged) < MAX_JUDGED and judged not in call.judged):
        call.judged = (*call.judged, judged)
