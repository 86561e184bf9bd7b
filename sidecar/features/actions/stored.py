"""The outcome of an action that took effect, as it is kept for whoever asks again."""

from agent_reach.common import exact_json
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.actions.outcomes import StoredOutcome, decode, encode
from agent_reach.core.policy.end_users import (
    WITHHELD_FROM_ANOTHER,
    access_label_for,
    belongs_to_another,
    policy_hash_in,
)
from sidecar.pipeline.call import Result, Unfinished

MAX_DATA_BYTES = 2**20


def pack(answer: Result | Failure, policy_hash: str, end_user: str = "") -> bytes:
    access_label, encoded = access_label_for(policy_hash, end_user), exact_json.encode(answer.data)
    data = encoded if len(encoded) <= MAX_DATA_BYTES else None
    if isinstance(answer, Unfinished):
        answer = answer.as_failure()  # which is how a handle is stored, with the whole of its data
    if isinstance(answer, Failure):
        stored = StoredOutcome(access_label, data, answer.message, code=str(answer.code), suggestion=answer.suggestion)
    else:
        stored = StoredOutcome(
            access_label, data, answer.summary, answer.source, answer.degraded, tuple(answer.next_steps)
        )
    return encode(stored)


def unpack(outcome: bytes, policy_hash: str, end_user: str = "") -> Result | Failure:
    """`policy_hash` is today's. Data that was allowed under another, or for another end user, is withheld."""
    if not outcome:
        return Result(None, summary="Its result is not known.", degraded=True)
    stored = decode(outcome)
    is_whole = False
    if belongs_to_another(stored.access_label, end_user):
        data, text = None, WITHHELD_FROM_ANOTHER
    elif policy_hash_in(stored.access_label) != policy_hash:
        data, text = None, "Its result is withheld, because what this agent may see has changed."
    elif stored.data is None:
        data, text = None, "Its result was too large to keep."
    else:
        data, text, is_whole = exact_json.loads(stored.data), stored.text, True
    if stored.code == Code.IN_PROGRESS and isinstance(data, dict) and "job" in data:
        return Unfinished(data, summary=f"{text} {stored.suggestion}", degraded=True, advice=stored.suggestion)
    if stored.code:
        return Failure(stored.code, text, stored.suggestion, effect=Effect.APPLIED, data=data)
    degraded = stored.degraded or not is_whole
    return Result(data, summary=text, degraded=degraded, source=stored.source, next_steps=stored.next_steps)
