"""Asks the person in the conversation about a call that waits for them, and then goes on with the call."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from agent_reach.common import exact_json
from agent_reach.common.built_ins import WAIT, WAIT_FOR_APPROVAL
from agent_reach.sdk.outcome import Confirmation, Outcome
from agent_reach.v1 import sidecar_pb2 as pb

# True confirms the call, False declines it, and None leaves the question open.
Confirm: TypeAlias = Callable[[Confirmation], bool | Awaitable[bool | None] | None]
Send: TypeAlias = Callable[[pb.Call], Awaitable[pb.Outcome]]


def decision(approve: bool) -> pb.UserDecision.ValueType:
    if not isinstance(approve, bool):  # the text "no" is true
        raise TypeError(f"A user's answer is True or False. Got {approve!r}.")
    return pb.USER_DECISION_CONFIRM if approve else pb.USER_DECISION_DECLINE


async def with_confirmations(send: Send, call: pb.Call, confirm: Confirm) -> pb.Outcome:
    """The call's outcome once `confirm` has answered all that it will. The user's time is not part of the timeout."""
    call.can_confirm = True
    answered: set[str] = set()
    while True:
        outcome, before = Outcome(await send(copy.copy(call))), len(answered)
        for confirmation in outcome.confirmations:
            if not confirmation.id or confirmation.id in answered:
                continue
            if (approve := await _ask(confirm, confirmation)) is None:
                continue
            answer = _follow_up(call, WAIT_FOR_APPROVAL, id=confirmation.id)
            answer.decision = decision(approve)
            if (recorded := await send(answer)).HasField("error"):
                # A workflow that has begun must not be reported as a call that failed.
                return recorded if outcome.error else outcome.message
            answered.add(confirmation.id)
        if len(answered) == before:
            return outcome.message
        if not outcome.error:  # a workflow, which goes on by itself
            call = _follow_up(call, WAIT, job=outcome.data["job"])


async def _ask(confirm: Confirm, confirmation: Confirmation) -> bool | None:
    """A function that blocks gets a thread, or every other call on this loop would wait for one person."""
    is_async = inspect.iscoroutinefunction(confirm)
    answer = confirm(confirmation) if is_async else await asyncio.to_thread(confirm, confirmation)
    return await answer if inspect.isawaitable(answer) else answer


def _follow_up(call: pb.Call, capability: str, **params: str) -> pb.Call:
    """A call of a built-in, for the same run and user."""
    follow_up = copy.copy(call)
    follow_up.capability, follow_up.params_json = capability, exact_json.dumps(params)
    follow_up.idempotency_key = follow_up.intent = ""
    return follow_up
