"""What has become of one call's action, as a table of states and their legal moves.

- Only `UNSENT` and `WITHDRAWN` let anyone say that nothing happened.
- Doubt is never cleared by a later refusal: a retry that is turned away proves nothing about the attempt before it.
- An action that is withdrawn or replayed is never sent.

A call can make several requests, as retries, a batch's parts or fallbacks. Each is a `SEND`, and then its effect.
"""

from enum import Enum, auto

import msgspec

from agent_reach.common.failure import Effect


class State(Enum):
    UNSENT = auto()  # nothing has left, or all that left was turned away
    IN_FLIGHT = auto()  # a request is out, and none before it had an effect
    UNKNOWN = auto()  # a request may have had an effect
    APPLIED = auto()  # a request has had an effect
    REPLAYED = auto()  # an earlier call's outcome answers this one
    WITHDRAWN = auto()  # its caller went, or its time ran out, before anything was sent


class Move(Enum):
    SEND = auto()
    REPLAY = auto()
    WITHDRAW = auto()


MOVES: dict[State, dict[Move | Effect, State]] = {
    State.UNSENT: {
        Move.SEND: State.IN_FLIGHT,
        Move.REPLAY: State.REPLAYED,
        Move.WITHDRAW: State.WITHDRAWN,
        Effect.NONE: State.UNSENT,
        Effect.UNKNOWN: State.UNKNOWN,  # a built-in reports its own effect, with no `SEND`
        Effect.APPLIED: State.APPLIED,
    },
    State.IN_FLIGHT: {
        Effect.NONE: State.UNSENT,
        Effect.UNKNOWN: State.UNKNOWN,
        Effect.APPLIED: State.APPLIED,
    },
    State.UNKNOWN: {
        Move.SEND: State.UNKNOWN,
        Effect.NONE: State.UNKNOWN,
        Effect.UNKNOWN: State.UNKNOWN,
        Effect.APPLIED: State.APPLIED,
    },
    State.APPLIED: {
        Move.SEND: State.APPLIED,
        Effect.NONE: State.APPLIED,
        Effect.UNKNOWN: State.UNKNOWN,  # a later part of a batch
        Effect.APPLIED: State.APPLIED,
    },
    State.REPLAYED: {},
    State.WITHDRAWN: {
        Move.WITHDRAW: State.WITHDRAWN,
        Effect.NONE: State.WITHDRAWN,
    },
}


class IllegalMoveError(RuntimeError):
    """A fault in the sidecar. The state stays as it was."""


class Action(msgspec.Struct, gc=False):
    """One call's state. A query stays `UNSENT`."""

    state: State = State.UNSENT
    claimed: bool = False  # a claimed action that may have happened has its audit record in its claim
    claim: tuple[str, str] | None = None  # the id and token of the claim that it took, or that was in its way

    def move(self, event: Move | Effect) -> None:
        try:
            self.state = MOVES[self.state][event]
        except KeyError:
            raise IllegalMoveError(f"An action that is {self.state.name} cannot take {event}.") from None

    @property
    def may_have_happened(self) -> bool:
        return self.state is not State.UNSENT and self.state is not State.WITHDRAWN

    @property
    def is_replayed(self) -> bool:
        return self.state is State.REPLAYED

    @property
    def was_sent_under_claim(self) -> bool:
        return self.claimed and self.may_have_happened
