"""For frameworks that stop a run to ask the user, and afterwards tell a tool only that its call was approved.

Such a yes is for what the user was shown. A script may have come to another question by then, which is asked in turn.
"""

from collections.abc import Hashable, Iterable

from agent_reach.sdk.outcome import Confirmation

MAX_OPEN_QUESTIONS = 1024


class Shown:
    """What users were shown, until their runs resume. A question that is forgotten is only asked again."""

    def __init__(self) -> None:
        self._questions: dict[Hashable, list[Confirmation]] = {}

    def put(self, key: Hashable, confirmations: list[Confirmation]) -> None:
        self._questions[key] = confirmations
        for oldest in list(self._questions)[:-MAX_OPEN_QUESTIONS]:
            self._questions.pop(oldest, None)

    def get(self, key: Hashable) -> list[Confirmation]:
        return self._questions.get(key, [])

    def take(self, key: Hashable) -> list[Confirmation]:
        return self._questions.pop(key, [])


class Approved:
    """A `confirm` that says yes once to each of these calls, and leaves any other question open."""

    def __init__(self, confirmations: Iterable[Confirmation] = ()) -> None:
        self._left = list(confirmations)

    async def confirm(self, confirmation: Confirmation) -> bool | None:
        for position, shown in enumerate(self._left):
            if shown.text == confirmation.text or _substance(shown) == _substance(confirmation):
                del self._left[position]
                return True
        return None


async def leave_open(confirmation: Confirmation) -> None:
    """A `confirm` for code that reads `Answer.confirmations` instead."""


def _substance(confirmation: Confirmation) -> tuple[object, ...]:
    """A framework may have respelled a number, such as 5.10."""
    return confirmation.capability, confirmation.params, confirmation.reason
