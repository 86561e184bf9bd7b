"""The outcome of an action that took effect, as it is kept for whoever asks again."""

from agent_reach import exact_json
from agent_reach.actions.outcomes import StoredOutcome, decode, encode
from agent_reach.failure import Effect, Failure
from sidecar.pipeline.call import Result

MAX_DATA_BYTES = 2**20


def pack(answer: Result | Failure, terms: str) -> bytes:
    encoded = exact_json.encode(answer.data)
    data = encoded if len(encoded) <= MAX_DATA_BYTES else None
    if isinstance(answer, Failure):
        stored = StoredOutcome(terms, data, answer.message, code=str(answer.code), suggestion=answer.suggestion)
    else:
        stored = StoredOutcome(terms, data, answer.summary, answer.source, answer.degraded, tuple(answer.next_steps))
    return encode(stored)


def unpack(outcome: bytes, terms: str) -> Result | Failure:
    """`terms` are today's. Data that was allowed under others is withheld."""
    if not outcome:
        return Result(None, summary="Its result is not known.", degraded=True)
    stored = decode(outcome)
    if stored.terms != terms:
        data, text = None, "Its result is withheld, because what this agent may see has changed."
    elif stored.data is None:
        data, text = None, "Its result was too large to keep."
    else:
        data, text = exact_json.loads(stored.data), stored.text
    if stored.code:
        return Failure(stored.code, text, stored.suggestion, effect=Effect.APPLIED, data=data)
    degraded = stored.degraded or stored.terms != terms or stored.data is None
    return Result(data, summary=text, degraded=degraded, source=stored.source, next_steps=stored.next_steps)
