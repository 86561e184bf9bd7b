"""The stage that puts an upstream's result into the agent's words."""

from agent_reach.common.exact_json import encode
from agent_reach.core.params.mapping import Inbound
from agent_reach.runtime.offload import offload_if_large
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan


def translate_result(plan: Plan, inner: Handler) -> Handler:
    if not (plan.capability.mapping and (inbound := Inbound(plan.capability))):
        return inner

    async def handle(call: Call) -> Result:
        result = await inner(call)
        result.data, unread = await offload_if_large(len(encode(result.data)), lambda: inbound.apply(result.data))
        if unread:
            note = f"Some values are as the upstream wrote them, in: {', '.join(unread)}."
            result.summary = f"{result.summary} {note}".lstrip()
        return result

    return handle
