"""What becomes of a reply: a capability's `response`, `result`, `cache` and `audit`.

`response` says how a reply is read, and its expressions see `status`, `headers` and `body`. `result` says what may
leave the sidecar, and how much of it a model is shown.
"""

import re
from typing import Annotated, ClassVar

import msgspec

from agent_reach.catalog.paths import parse_path
from agent_reach.catalog.recovery import ErrorRule
from agent_reach.catalog.scalars import Condition, Duration, Expression, Scalar
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, JsonObject, as_text, preview

MIN_TOKENS = 100

MAX_TAGS = 32

Tags = Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_TAGS)]

MAX_KEPT_BYTES = 65_536


class FieldPath(Scalar):
    json_schema: ClassVar[JsonObject] = {"type": "string", "examples": ["id", "user.name"]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        self.keys = parse_path(as_text(value))


class Pattern(Scalar):
    json_schema: ClassVar[JsonObject] = {"type": "string", "format": "regex"}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        try:
            matches_nothing = re.fullmatch(value, "")
        except (re.error, TypeError) as error:
            raise ValueError(f"{preview(value)} is not a regular expression: {error}.") from None
        if matches_nothing:
            raise ValueError(f"{preview(value)} matches empty text. Use + in place of *.")


class RedactSpec(Spec):
    fields: tuple[FieldPath, ...] = ()
    patterns: tuple[Pattern, ...] = ()


class ResultSpec(Spec):
    # What may leave the sidecar at all
    fields: tuple[FieldPath, ...] | None = None
    redact: RedactSpec | None = None

    # What a model is shown first
    max_tokens: Annotated[int, msgspec.Meta(ge=MIN_TOKENS)] = 800
    max_items: Positive | None = None
    newest_by: FieldPath | None = None
    on_demand: tuple[FieldPath, ...] = ()
    next_steps: tuple[str, ...] = ()


class ResponseSpec(Spec):
    success_when: Condition | None = None
    extract: Expression | None = None
    errors: tuple[ErrorRule, ...] = ()  # the first that matches a failed reply applies


class CacheSpec(Spec):
    ttl: Duration
    tags: Tags = ()  # such as "order:{id}", for an action's `invalidates` to name


class AuditSpec(Spec):
    shown_bytes: Annotated[int, msgspec.Meta(ge=0, le=MAX_KEPT_BYTES)] | None = None
    raw_replies: bool = False
