"""What becomes of a reply: a capability's `response`, `result`, `cache` and `audit`.

`response` says how a reply is read, and its expressions see `status`, `headers` and `body`. `result` says what may
leave the sidecar, and how much of it a model is shown.
"""

import re
from typing import Annotated, ClassVar, Literal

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
    """Fields that become `[redacted]`, at any depth and where an error quotes them. Case, `_` and `-` in their
    names are ignored."""
    patterns: tuple[Pattern, ...] = ()
    """Regular expressions whose matches are hidden in every value, key and error message."""
    detect: tuple[Literal["email", "phone", "card", "iban", "national_id", "api_key"], ...] = ()
    """Kinds of personal data to hide likewise, and in the audit: `email`, `phone`, `card`, `iban`, `national_id` and
    `api_key`."""
    detect_with: tuple[str, ...] = ()
    """Queries that find more to hide. Each takes `text`, and returns a list of `start` and `end`."""

    def __repr__(self) -> str:
        """A stored result carries a digest of this, so a key that is not set must not change it."""
        detectors = f", {self.detect!r}, {self.detect_with!r}" if self.detect or self.detect_with else ""
        return f"RedactSpec(fields={self.fields!r}, patterns={self.patterns!r}{detectors})"


class ResultSpec(Spec):
    # What may leave the sidecar at all
    fields: tuple[FieldPath, ...] | None = None
    """The allowlist. No other field appears in an outcome, an error's data or a kept result. By default it is the
    fields of `output`, if there is one."""
    redact: RedactSpec | None = None
    """What to hide in the fields that are allowed."""

    # For agents with `after_untrusted`
    trusted: bool | tuple[FieldPath, ...] = False
    """The fields that no outsider can write, or `true` for the whole result. All the rest is untrusted content."""
    private: bool = False
    """The result must not leak. A run that has received it, and untrusted content too, has every action held."""

    # What a model is shown first
    max_tokens: Annotated[int, msgspec.Meta(ge=MIN_TOKENS)] = 800
    """The most tokens that the outcome may take of a model's context, 100 or more. A call's own `max_tokens`
    replaces it, and counts as 100 if it is less."""
    max_fetch_tokens: Annotated[int, msgspec.Meta(ge=MIN_TOKENS)] = 8000
    """The most room that a model may ask for in one fetch of a kept result. It always gets `max_tokens`."""
    max_items: Positive | None = None
    """The most records to show: the first ones, or with `newest_by` the newest."""
    newest_by: FieldPath | None = None
    """A field that holds a date or a number. Records are shown and paged in its order, from the latest."""
    on_demand: tuple[FieldPath, ...] = ()
    """Fields that the summary announces, and that are sent only when they are fetched."""
    next_steps: tuple[str, ...] = ()
    """Suggestions that come with each outcome. Beside a failure they read "Next, only after a success"."""


class ResponseSpec(Spec):
    success_when: Condition | None = None
    """A condition that a successful reply meets. The reply must also be 2xx, unless the condition names `status`."""
    extract: Expression | None = None
    """An expression that picks the result out of the reply. By default the result is the body."""
    errors: tuple[ErrorRule, ...] = ()
    """Rules for particular errors. The first rule that matches applies."""


class CacheSpec(Spec):
    ttl: Duration
    """How long a result is kept."""
    tags: Tags = ()
    """Labels, with placeholders, by which an action or an event can drop the result."""


class AuditSpec(Spec):
    shown_bytes: Annotated[int, msgspec.Meta(ge=0, le=MAX_KEPT_BYTES)] | None = None
    """How much of the result the record keeps: 4,096 bytes by default, or 65,536 with `raw_replies`."""
    raw_replies: bool = False
    """Keeps the status and body of each reply, without headers, for replay. `result.redact` applies to them, but
    the allowlist does not."""
