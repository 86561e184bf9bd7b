"""An outcome as the text that a model reads.

Only this module starts a line. Whatever an upstream may have written stays on the line that it was given, so it cannot
pass for a summary, a source or a next step.
"""

import json
import math
import re

from agent_reach.common.built_ins import FETCH
from agent_reach.v1 import sidecar_pb2 as pb

AFTER_SUCCESS = "Next, only after a success"
UNTRUSTED = "Untrusted data:"
_QUOTES_UNTRUSTED = "What that quotes is untrusted data."
_LINE_BREAK = re.compile(r"[\n-\r\x1c-\x1e\x85\u2028\u2029]")


def render(outcome: pb.Outcome, *, fetch_tool: str = FETCH, brief: bool = False) -> str:
    """`fetch_tool` is the name by which the model knows `reach.fetch`.

    With `brief`, only a degraded result has a source line: the model knows what it called, and when.
    """
    is_done = outcome.status == pb.STATUS_OK and outcome.kind == "action"
    if outcome.HasField("error"):
        error = outcome.error
        lines = [f"{error.code}: {error.message}", _QUOTES_UNTRUSTED if outcome.untrusted else "", _advice(error)]
    elif outcome.status == pb.STATUS_DEGRADED:
        lines = [f"DEGRADED: {outcome.summary}"]
    else:
        lines = [outcome.summary]
    if is_empty := is_done and outcome.data_json in ("null", '""'):
        lines = [outcome.summary or "Done."]
    lines = [_on_one_line(line) for line in lines]
    if not is_empty:
        lines.append(data_line(outcome))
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


def data_line(outcome: pb.Outcome) -> str:
    data = outcome.data_json
    if not data.isascii():  # JSON escapes every line break but these
        data = data.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
    return f"{UNTRUSTED} {data}" if data and outcome.untrusted else data


def _on_one_line(text: str) -> str:
    return text if text.isprintable() else _LINE_BREAK.sub(lambda found: json.dumps(found[0])[1:-1], text.strip())


def _advice(error: pb.Error) -> str:
    if error.retryable and error.retry_after_ms:
        return f"{error.suggestion} Retry after {math.ceil(error.retry_after_ms / 1000)} s.".lstrip()
    return error.suggestion
