"""An outcome as the text that a model reads."""

import math

from agent_reach.common.built_ins import FETCH
from agent_reach.v1 import sidecar_pb2 as pb

AFTER_SUCCESS = "Next, only after a success"


def render(outcome: pb.Outcome, *, fetch_tool: str = FETCH, brief: bool = False) -> str:
    """`fetch_tool` is the name by which the model knows `reach.fetch`.

    With `brief`, only a degraded result has a source line: the model knows what it called, and when.
    """
    is_done = outcome.status == pb.STATUS_OK and outcome.kind == "action"
    if outcome.HasField("error"):
        lines = [f"{outcome.error.code}: {outcome.error.message}", _advice(outcome.error)]
    elif outcome.status == pb.STATUS_DEGRADED:
        lines = [f"DEGRADED: {outcome.summary}"]
    else:
        lines = [outcome.summary]
    if is_done and outcome.data_json in ("null", '""'):
        lines = [outcome.summary or "Done."]
    else:
        lines.append(outcome.data_json)
    if outcome.truncated and outcome.ref:
        # Of an action, "partial" would read as half done.
        lines.append(f'{"Shortened" if is_done else "Partial"}. For more, call {fetch_tool} with ref "{outcome.ref}".')
    elif outcome.truncated:
        lines.append("Partial. The rest was not kept.")
    if outcome.source and (not brief or outcome.status == pb.STATUS_DEGRADED):
        lines.append(f"Source: {outcome.source}")
    label = AFTER_SUCCESS if outcome.HasField("error") else "Next"
    lines += (f"{label}: {step}" for step in outcome.next_steps)
    return "\n".join(filter(None, lines))


def _advice(error: pb.Error) -> str:
    if error.retryable and error.retry_after_ms:
        return f"{error.suggestion} Retry after {math.ceil(error.retry_after_ms / 1000)} s.".lstrip()
    return error.suggestion
