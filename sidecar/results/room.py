"""How many tokens are left for a summary and data, once the other lines of the rendered outcome have theirs."""

from functools import lru_cache

from agent_reach.common.render import render
from agent_reach.core.results.tokens import estimate
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.results.refs import REF_BYTES

LEAST_ROOM = 40  # enough for a count and a first record
_COSTLIEST_REF = "0f" * REF_BYTES
_JOINS = 4  # the line breaks around the summary and the data


@lru_cache(maxsize=256)
def steps_that_fit(tokens: int, source: str, next_steps: tuple[str, ...]) -> tuple[str, ...]:
    """The first of them that leave half of `tokens` to the summary and the data."""
    while next_steps and room_for_data(tokens, source, "", next_steps, truncated=True) < tokens // 2:
        next_steps = next_steps[:-1]
    return next_steps


@lru_cache(maxsize=256)
def room_for_data(tokens: int, source: str, summary: str, next_steps: tuple[str, ...], *, truncated: bool) -> int:
    frame = pb.Outcome(
        status=pb.STATUS_DEGRADED if summary else pb.STATUS_OK,
        summary=summary,
        source=source,
        next_steps=next_steps,
        truncated=truncated,
        ref=_COSTLIEST_REF,
    )
    return max(tokens - estimate(render(frame).encode()) - _JOINS, LEAST_ROOM)
