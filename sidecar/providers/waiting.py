"""The handle that a call to another agent gives when its time is up."""

from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code, Effect, Failure


def unfinished(message: str, handle: str, progress: Json = None) -> Failure:
    advice = f'Do not send it again. Call {WAIT} with job "{handle}".'
    return Failure(Code.IN_PROGRESS, message, advice, effect=Effect.APPLIED, data={"job": handle, "progress": progress})
