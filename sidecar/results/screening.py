"""The stages that keep in what may not leave the sidecar. Every call passes them, nested or `full` too."""

from dataclasses import replace

from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.offload import offload_if_large
from sidecar.link.notices import Notices
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.results.sources import producer_of, source_now


class Screening:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        """Also dates the result, so that a stored copy says when it was really produced."""
        screen, producer = OutputFilter(plan.capability), producer_of(plan)

        async def dated(call: Call) -> Result:
            result = await inner(call)
            result.reply, result.source = None, result.source or source_now(producer)
            return result

        async def screened(call: Call) -> Result:
            try:
                result = await dated(call)
            except Failure as failure:
                if plan.upstream is None:  # or `screen_failures` has seen it
                    screen.redact_failure(failure)
                raise
            try:
                size = len(exact_json.encode(result.data))
                allowed = await offload_if_large(size, lambda: screen.result(result.data))
            except Failure as drift:
                self._notices.post("drift", plan.name, drift.message)
                raise
            return replace(result, data=allowed)

        return dated if screen.passes_everything else screened


def screen_failures(plan: Plan, inner: Handler) -> Handler:
    """An upstream's failure quotes its reply, and so does the note of that attempt."""
    screen = OutputFilter(plan.capability)

    async def handle(call: Call) -> Result:
        try:
            return await inner(call)
        except Failure as failure:
            said = failure.message
            screen.failure(failure)
            if call.attempts and call.attempts[-1].result == said:
                call.attempts[-1] = call.attempts[-1]._replace(result=failure.message)
            raise

    return inner if screen.passes_everything else handle
