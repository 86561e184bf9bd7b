"""What makes two calls the same action, and what the later call does. Claims and workflows both follow these rules.

- Two calls are the same action if they have the same key or fingerprint. Both are scoped by the call's context.
- Only a retry is answered with an earlier call's success.
- A call that is a separate action is never lost. It waits its turn, and is refused at most once because of an earlier
  outcome that no caller has acknowledged.
"""

import uuid
from collections.abc import Mapping
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeAlias

from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.params.reading import fingerprint
from agent_reach.templates import Text, scope_of

# How far the earlier action has got. It is `fresh` just after it took effect, while its caller may still acknowledge
# the outcome, and `unheard` once that time has passed.
Phase: TypeAlias = Literal["running", "unknown", "fresh", "unheard"]


class Key(NamedTuple):
    upstream: str  # the key as it is sent
    digest: str  # the key as it is claimed
    made_up: bool = False

    def owned_by(self, user_id: str) -> "Key":
        """The key as one user's alone, whatever context they name.

        A claim that already stands under the context's key still answers for it, since a stored key cannot be renamed.
        """
        return self._replace(digest=digest([self.digest, user_id]))


class Keys:
    """The keys of one capability's calls."""

    def __init__(self, capability: str, template: str | None) -> None:
        self._capability = capability
        self._template = Text(template) if template else None

    @property
    def can_collide(self) -> bool:
        """Whether two end users' calls can have the same key upstream."""
        return self._template is not None and all(each.name != "context.user" for each in self._template.placeholders)

    def of(self, params: JsonObject, context: Mapping[str, str], given: str) -> Key:
        """The template's key, else the caller's, else a new one. Raises `Failure` if the template lacks a value."""
        if self._template:
            scope = scope_of(params, context)
            # The values, not the text: in "{a}-{b}", different values can spell the same text.
            values = [placeholder.look_up(scope) for placeholder in self._template.placeholders]
            return Key(self._template.render(scope), fingerprint(self._capability, {"key": values}, context))
        if not given:
            made = uuid.uuid4()
            return Key(str(made), made.hex, made_up=True)
        scoped = digest([given, dict(context)])
        # An upstream that saw one key from two end users would answer the second with the result of the first.
        return Key(str(uuid.UUID(scoped, version=4)) if context else given, scoped)


class Relation(Enum):
    """How a call relates to an earlier, identical action."""

    SAME_KEY = auto()
    RETRY = auto()  # from the same run, and with no key that its caller's code chose
    SEPARATE = auto()  # from another run, or under a key that says so


class Step(Enum):
    WAIT = auto()
    REPLAY = auto()
    REFUSE_ONCE = auto()
    IN_PROGRESS = auto()
    UNKNOWN = auto()


_STEPS: dict[Phase, dict[Relation, Step]] = {
    # A retry that waited would find the first one acknowledged, and run as a deliberate repeat.
    "running": {Relation.SAME_KEY: Step.WAIT, Relation.RETRY: Step.IN_PROGRESS, Relation.SEPARATE: Step.WAIT},
    "unknown": dict.fromkeys(Relation, Step.UNKNOWN),
    "fresh": {Relation.SAME_KEY: Step.REPLAY, Relation.RETRY: Step.WAIT, Relation.SEPARATE: Step.WAIT},
    "unheard": {Relation.SAME_KEY: Step.REPLAY, Relation.RETRY: Step.REPLAY, Relation.SEPARATE: Step.REFUSE_ONCE},
}


def relation_of(*, same_key: bool, same_run: bool, chosen_key: bool) -> Relation:
    if same_key:
        return Relation.SAME_KEY
    return Relation.RETRY if same_run and not chosen_key else Relation.SEPARATE


def next_step(relation: Relation, phase: Phase, *, can_wait: bool) -> Step:
    step = _STEPS[phase][relation]
    return Step.IN_PROGRESS if step is Step.WAIT and not can_wait else step
