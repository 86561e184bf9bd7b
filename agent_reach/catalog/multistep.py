"""Calls that take several requests: a capability's `paging`, `batch`, `job`, `steps` and `undo`."""

import re
from typing import Annotated, Literal

import msgspec

from agent_reach.catalog.results import FieldPath
from agent_reach.catalog.scalars import Condition, Duration, Expression
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import JsonObject

MAX_STEPS = 50


class PagingSpec(Spec):
    """Expressions see a page's `status`, `headers` and `body`."""

    by: Literal["link", "cursor", "offset", "page"]
    param: str | None = None  # the parameter that says where a page starts
    next: Expression | None = None  # the next cursor, or the next URL if it is not in the Link header
    more_when: Condition | None = None
    items: FieldPath | None = None  # where the list is in a page's result, unless the result is the list
    max_pages: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5

    def __post_init__(self) -> None:
        if self.by != "link" and self.param is None:
            raise ValueError(f"Name the parameter that takes the {self.by}: add 'param'.")
        if self.by == "cursor" and self.next is None:
            raise ValueError("Say where a reply has the next cursor, such as next: body.next_cursor")
        if self.by in ("offset", "page") and self.next is not None:
            raise ValueError(f"The next {self.by} is counted, not read. Remove 'next', or page by cursor.")


class BatchSpec(Spec):
    param: str  # an array
    size: Positive  # the most items in one request
    pause: Duration = Duration("100ms")  # between requests


class Poll(Spec):
    """A query that reads a job's state. Placeholders read the call's parameters, and the submission's `result`."""

    capability: str
    params: JsonObject = {}
    every: Duration = Duration("1s")

    def __post_init__(self) -> None:
        if self.every.seconds < 0.05:
            raise ValueError("'every' is too short. Use 50ms or more.")


class Callback(Spec):
    """A subscription whose events are a job's states. Its parameters pick out the job's own, as a poll's do."""

    capability: str
    params: JsonObject


class JobSpec(Spec):
    """Expressions see `result`: the submission's for `started_when`, and otherwise the job's latest state."""

    done_when: Condition
    poll: Poll | None = None
    callback: Callback | None = None
    failed_when: Condition | None = None
    started_when: Condition | None = None  # for an upstream that answers small requests at once
    extract: Expression | None = None

    def __post_init__(self) -> None:
        self.exactly_one_of("poll", "callback")

    @property
    def follower(self) -> Poll | Callback:
        follower = self.poll or self.callback
        assert follower is not None
        return follower


class UndoSpec(Spec):
    """The action that reverses this one. Placeholders read this one's parameters, and its `result`."""

    capability: str
    params: JsonObject = {}


class GoBack(Spec):
    """On the error `code`, undoes the step `back_to` and all that follows from it, and runs them again."""

    code: str
    back_to: str
    times: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3


class Step(Spec):
    """Placeholders read the workflow's parameters, `steps` and `item`. Expressions see `params`, `context`, `steps`."""

    id: str
    capability: str
    params: JsonObject = {}
    needs: tuple[str, ...] | None = None  # unset means every step above this one
    when: Condition | None = None
    for_each: Expression | None = None
    max_items: Annotated[int, msgspec.Meta(ge=1, le=200)] = 25
    on_error: tuple[GoBack, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", self.id):
            raise ValueError("A step's id is up to 64 letters, digits, '_' and '-'.")
