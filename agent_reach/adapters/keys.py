"""The idempotency keys of a model's calls."""

import functools
import secrets

from agent_reach.common.exact_json import digest

MAX_UNHEARD = 1024


class Keys:
    """For a sidecar in this process, which sees for itself whether an answer was heard.

    An action's `identity` is its fingerprint: the capability, the parameters and the context.
    """

    def key(self, identity: str, run_id: str, call_id: str) -> str:
        """Empty if nothing names the call. Its outcome is then kept only until it has been heard."""
        # Some models number their calls from zero in each conversation, or even in each turn. So an id counts only
        # within a run, and only for one action.
        return digest([run_id, call_id, identity]) if run_id and call_id else ""

    def heard(self, identity: str, run_id: str) -> None:
        pass

    def unheard(self, identity: str, run_id: str, key: str) -> None:
        pass


class RememberedKeys(Keys):
    """For a sidecar at the other end of a connection.

    The sidecar takes an identical action for a deliberate repeat once it has answered the first. It cannot know that
    the answer was lost on the way, so such an action's key goes to that run's identical calls until one is heard.
    """

    def __init__(self) -> None:
        self._unheard: dict[tuple[str, str], str] = {}

    def key(self, identity: str, run_id: str, call_id: str) -> str:
        return self._unheard.get((identity, run_id)) or super().key(identity, run_id, call_id) or secrets.token_hex(16)

    def heard(self, identity: str, run_id: str) -> None:
        self._unheard.pop((identity, run_id), None)

    def unheard(self, identity: str, run_id: str, key: str) -> None:
        self._unheard[identity, run_id] = key
        for oldest in list(self._unheard)[:-MAX_UNHEARD]:
            self._unheard.pop(oldest, None)


@functools.cache
def keys_at(address: str) -> Keys:
    """One for each sidecar, because a retry often comes through tools that were made afresh."""
    return RememberedKeys()
