"""The stages that put a result into the agent's words, and keep in what may not leave the sidecar.

Every call passes them, nested or `full` too.
"""

from dataclasses import replace

from agent_reach.common import exact_json
from agent_reach.common.exact_json import encode
from agent_reach.common.failure import Failure
from agent_reach.core.params.mapping import Inbound
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.core.results.page_signs import find_items, value_at
from agent_reach.runtime.offload import offload_if_large
from sidecar.features.results.sources import producer_of, source_now
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan


class OutputFiltering:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        """Also dates the result, so that a stored copy says when it was really produced."""
        output_filter, producer = OutputFilter(plan.capability), producer_of(plan)

        async def dated(call: Call) -> Result:
            result = await inner(call)
            result.reply, result.source = None, result.source or source_now(producer)
            return result

        async def filtered(call: Call) -> Result:
            try:
                result = await dated(call)
            except Failure as failure:
                if plan.upstream is None:  # or `filter_failures` has seen it
                    output_filter.redact_failure(failure)
                raise
            if isinstance(result, Unfinished):  # its progress has no declared shape to be filtered by
                return replace(result, data={"job": result.handle})
            try:
                size = len(exact_json.encode(result.data))
                allowed = await offload_if_large(size, lambda: output_filter.result(result.data))
            except Failure as drift:
                self._notices.post("drift", plan.name, drift.message)
                raise
            return replace(result, data=allowed)

        return dated if output_filter.passes_everything else filtered


def filter_failures(plan: Plan, inner: Handler) -> Handler:
    """An upstream's failure quotes its reply, and so does the note of that attempt."""
    output_filter = OutputFilter(plan.capability)

    async def handle(call: Call) -> Result:
        try:
            return await inner(call)
        except Failure as failure:
            said = failure.message
            output_filter.failure(failure)
            if call.attempts and call.attempts[-1].result == said:
                call.attempts[-1] = call.attempts[-1]._replace(result=failure.message)
            raise

    return inner if output_filter.passes_everything else handle


def translate_result(plan: Plan, inner: Handler) -> Handler:
    if not (plan.capability.mapping and (inbound := Inbound(plan.capability))):
        return inner

    async def handle(call: Call) -> Result:
        result = await inner(call)
        result.data, unread = await offload_if_large(len(encode(result.data)), lambda: inbound.apply(result.data))
        if result.items_at and value_at(result.data, result.items_at) is None:  # the list has a new name
            result.items_at = find_items(result.data)
        if unread:
            note = f"Some values are as the upstream wrote them, in: {', '.join(unread)}."
            result.summary = f"{result.summary} {note}".lstrip()
        return result

    return handle
