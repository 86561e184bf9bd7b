"""What makes two calls the same action: their key, or their fingerprint. Both are scoped by the call's context."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple

from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.params.reading import fingerprint
from agent_reach.templates import Text, scope_of


class Key(NamedTuple):
    upstream: str  # as it is sent
    digest: str  # as it is claimed
    made_up: bool = False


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
        """The template's, else the caller's, else a new one. Raises `Failure` if the template lacks a value."""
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
