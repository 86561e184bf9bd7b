"""The idempotency keys of a model's calls."""

import functools
import secrets

from agent_reach.common.exact_json import digest

MAX_LOST = 1024  # actions whose answers were lost, and whose keys are remembered


class Keys:
    """For a sidecar in this process, which sees for itself whether an answer was received.

    An action's `identity` is its fingerprint: the capability, the parameters and the context.
    """

    def key(self, identity: str, run_id: str, call_id: str) -> str:
        """Empty if nothing names the call. Its outcome is then kept only until it has been acknowledged."""
        # Some models number their calls from zero in each conversation, or even in each turn. So an id counts only
        # within a run, and only for one action.
        return digest([run_id, call_id, identity]) if run_id and call_id else ""

    def acknowledged(self, identity: str, run_id: str) -> None:
        pass

    def lost(self, identity: str, run_id: str, key: str) -> None:
        pass


class RememberedKeys(Keys):
    """For a sidecar at the other end of a connection.

    The sidecar takes an identical action for a deliberate repeat once it has answered the first. It cannot know that
    the answer was lost on the way, so such an action's key goes to that run's identical calls until one succeeds.
    """

    def __init__(self) -> None:
        self._lost: dict[tuple[str, str], str] = {}

    def key(self, identity: str, run_id: str, call_id: str) -> str:
        return self._lost.get((identity, run_id)) or super().key(identity, run_id, call_id) or secrets.token_hex(16)

    def acknowledged(self, identity: str, run_id: str) -> None:
        self._lost.pop((identity, run_id), None)

    def lost(self, identity: str, run_id: str, key: str) -> None:
        self._lost[identity, run_id] = key
        for oldest in list(self._lost)[:-MAX_LOST]:
            self._lost.pop(oldest, None)


@functools.cache
def keys_at(address: str) -> Keys:
    """One for each sidecar, because a retry often comes through tools that were made afresh."""
    return RememberedKeys()
