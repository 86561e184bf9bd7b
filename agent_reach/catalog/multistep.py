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

    by: Literal["link", "cursor", "offset", "page", "keyset"]
    """`link` follows `rel=next` in the Link header. `cursor` ends at an empty cursor. `offset` counts items from 0
    and `page` counts pages from 1, and `keyset` goes on from the last item's `key`. These three end at an empty
    page, or where the reply says that there is no more."""
    param: str | None = None
    """The parameter that says where a page starts. The request must send it. With `link` it is optional, and is
    read from the next link's query."""
    next: Expression | None = None
    """An expression for the next cursor, or for the next URL if that is in the body."""
    more_when: Condition | None = None
    """A condition that holds while there are more pages."""
    key: FieldPath | None = None
    """With `keyset`: the field of an item that `param` takes, such as `id`."""
    back_param: str | None = None
    """With `keyset`: the parameter that asks for what comes before an item, where `param` asks for what comes after.
    It is used if the call gave it, or if the keys are numbers that fall."""
    items: FieldPath | None = None
    """The path of the list in a page's result, after `response.extract`. Leave it out if the result is the list."""
    follow: bool = True
    """With `false`, a call reads one page and says how to go on. A script's `pages` still reads them all."""
    max_pages: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    """The most pages that one call reads."""

    def __post_init__(self) -> None:
        if self.by != "link" and self.param is None:
            raise ValueError(f"Name the parameter that takes the {self.by}: add 'param'.")
        if self.by == "cursor" and self.next is None:
            raise ValueError("Say where a reply has the next cursor, such as next: body.next_cursor")
        if (self.by == "keyset") != (self.key is not None) or (self.back_param and self.key is None):
            raise ValueError("'by: keyset' and 'key' go together, and 'back_param' needs both. An example is key: id")
        if self.by in ("offset", "page", "keyset") and self.next is not None:
            raise ValueError(f"The next {self.by} is counted, not read. Remove 'next', or page by cursor.")


class BatchSpec(Spec):
    param: str
    """The parameter that holds the list."""
    size: Positive
    """The most items in one part."""
    pause: Duration = Duration("100ms")
    """The wait between parts."""


class Poll(Spec):
    """A query that reads a job's state. Placeholders read the call's parameters, and the submission's `result`."""

    capability: str
    """The query. It must be one request, to a server that the control plane can reach."""
    params: JsonObject = {}
    """The query's parameters."""
    every: Duration = Duration("1s")
    """The time between polls."""

    def __post_init__(self) -> None:
        if self.every.seconds < 0.05:
            raise ValueError("'every' is too short. Use 50ms or more.")


class Callback(Spec):
    """A subscription whose events are a job's states. Its parameters pick out the job's own, as a poll's do."""

    capability: str
    """The subscription's name."""
    params: JsonObject
    """The subscription's parameters, which pick out this job's events."""


class JobSpec(Spec):
    """Expressions see `result`: the submission's for `started_when`, and otherwise the job's latest state."""

    done_when: Condition
    """A condition on the job's latest state, `result`, that holds when the job has finished."""
    poll: Poll | None = None
    """A query that reads the job's state."""
    callback: Callback | None = None
    """In place of `poll`: a subscription whose events are the job's states."""
    failed_when: Condition | None = None
    """A condition on the job's latest state that holds when the job has failed."""
    started_when: Condition | None = None
    """A condition on the submission's `result`. If it does not hold, no job began, and that result is the answer."""
    extract: Expression | None = None
    """An expression for the job's result. By default the result is the last state."""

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
    """The action that reverses this one. It needs its own grant."""
    params: JsonObject = {}
    """Its parameters. Placeholders read this action's parameters, the context, and this action's `result` after the
    allowlist."""


class GoBack(Spec):
    """On the error `code`, undoes the step `back_to` and all that follows from it, and runs them again."""

    code: str
    """The error code to which the rule applies."""
    back_to: str
    """The step to go back to. That step and all that follow from it are undone and run again."""
    times: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3
    """How many times the workflow may go back."""


class Step(Spec):
    """Placeholders read the workflow's parameters, `steps` and `item`. Expressions see `params`, `context`, `steps`."""

    id: str
    """The step's name, by which later steps read its result."""
    capability: str
    """The query, action or workflow to call. A workflow of the kind `query` may call only queries."""
    params: JsonObject = {}
    """The call's parameters. Placeholders read the workflow's parameters, the context, `steps.ID` and `item`."""
    needs: tuple[str, ...] | None = None
    """The steps that this one waits for. Unset means all the steps above it, and `[]` means none. Steps that are
    free to run do so together."""
    when: Condition | None = None
    """A condition on `params`, `context` and `steps`. If it does not hold, this step is skipped and the later steps
    still run."""
    for_each: Expression | None = None
    """An expression on `params`, `context` and `steps` that gives a list. The step runs for each item in turn, and
    its result is a list."""
    max_items: Annotated[int, msgspec.Meta(ge=1, le=200)] = 25
    """The longest list that `for_each` takes. A longer list fails the step before any item runs."""
    on_error: tuple[GoBack, ...] = ()
    """Rules for going back to an earlier step after an error."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", self.id):
            raise ValueError("A step's id is up to 64 letters, digits, '_' and '-'.")
