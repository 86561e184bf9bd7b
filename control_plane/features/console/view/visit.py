"""One request by a signed-in operator, and the rendering of its page.

Templates escape every value, and no template or filter marks one as safe.
"""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import grpc
import msgspec
from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from agent_reach.core.audit.record import CUT
from agent_reach.core.policy.pauses import Pause, refused_until_resumed
from agent_reach.runtime.tokens import APPROVERS, Identity, Role
from control_plane.features.access.tokens import Authenticator
from control_plane.features.console.view import formats, stories, words
from control_plane.features.console.view.formats import link
from control_plane.features.console.view.forms import Feedback, own_address
from control_plane.features.inbox.inbox import NOTICES
from control_plane.features.registry.pauses import PAUSES
from control_plane.features.registry.registry import Registry
from control_plane.features.resolve.coverage import Coverage
from control_plane.state.rpc import Refusal, Services
from control_plane.state.templates import templates_of

_templates = templates_of(__package__)
_templates.filters |= formats.FILTERS
_templates.globals |= {"words": words, "stories": stories, "link": formats.link, "cut": CUT}

T = TypeVar("T")

PAUSES_SHOWN = 3  # at the top of every page


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, values: Mapping[str, Any], status: int = 200) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)


@dataclass(frozen=True)
class Backend:
    """What pages read. They change things only through `services`, which checks the role and leaves a record."""

    services: Services
    authenticator: Authenticator
    registry: Registry
    coverage: Coverage
    redis: Redis

    async def pauses(self) -> list[Pause]:
        """All actions first. They are read from Redis, since this replica's copy may lack the change just made."""
        stored: Any = await self.redis.hgetall(PAUSES)
        return [msgspec.json.decode(value, type=Pause) for name, value in sorted(stored.items()) if name]


@dataclass(frozen=True)
class Portion(Generic[T]):
    """One page of a list."""

    items: Sequence[T]
    number: int
    total: int
    has_more: bool

    @classmethod
    def of(cls, items: Sequence[T], number: int, size: int) -> "Portion[T]":
        number = max(number, 1)
        return cls(items[(number - 1) * size : number * size], number, len(items), len(items) > number * size)


@dataclass(frozen=True)
class Visit:
    backend: Backend
    request: Request
    operator: Identity
    form: Mapping[str, str]
    form_key: str  # every form must send this back
    feedback: Feedback | None = None  # on the form that led here
    pauses: list[Pause] = field(default_factory=list)
    page_id: str = field(default_factory=secrets.token_urlsafe)  # tells a second tap from a new press

    @property
    def pauses_shown(self) -> list[Pause]:
        return self.pauses[:PAUSES_SHOWN]

    def shows_pause(self, described: str) -> bool:
        return any(pause.described() == described for pause in self.pauses_shown)

    @property
    def back(self) -> str:
        """The address of the page that the form was on."""
        return own_address(self.form.get("back", ""))

    @property
    def may_decide(self) -> bool:
        """This only hides buttons. The RPC behind each one checks the role."""
        return self.operator.role in APPROVERS

    @property
    def is_admin(self) -> bool:
        return self.operator.role is Role.ADMIN

    def query(self, name: str, default: str = "") -> str:
        return self.request.query_params.get(name, "").strip() or default

    def number(self, name: str, default: int) -> int:
        text = self.query(name, str(default))
        if not (text.isdecimal() and len(text) < 19):
            raise Refusal(f"The address should have a whole number for {name!r}.")
        return int(text)

    def page_of(self, items: Sequence[T], size: int, place: int = 0) -> Portion[T]:
        """Unless the address names a page, it is the one that has the item at `place`."""
        return Portion.of(items, self.number("page", place // size + 1), size)

    def here(self, path: str = "", **changes: object) -> str:
        """This page's address, or `path`, with this page's query and `changes` to it."""
        return link(path, **{**self.request.query_params, **changes})

    async def call(self, method: str, request: Any) -> Any:
        return await self.backend.services.call(method, request, self.operator)

    async def change(self, method: str, request: Any, done: str) -> Feedback:
        """Makes a change, and says what came of it. Only a change beyond the operator's role raises `Refusal`."""
        try:
            reply = await self.call(method, request)
        except Refusal as refusal:
            if refusal.code is grpc.StatusCode.PERMISSION_DENIED:
                raise
            return Feedback(str(refusal), "warn")
        warnings = list(getattr(reply, "warnings", ()))
        if paused := getattr(reply, "paused", ""):
            warnings.append(refused_until_resumed(paused))
        return Feedback(" ".join([done, *warnings]), "warn" if warnings else "good")

    async def first(self, count: int, method: str, request: Any) -> list[Any]:
        """The first `count` replies of a streaming method."""
        found = []
        async with aclosing(self.backend.services.stream(method, request, self.operator)) as replies:
            async for reply in replies:
                found.append(reply)
                if len(found) == count:
                    break
        return found

    async def show(self, template: str, **values: Any) -> Response:
        values |= {"visit": self, "waiting": await self.backend.redis.hlen(NOTICES)}
        return await asyncio.to_thread(render, template, values)  # the event loop also grants leases


def not_found(message: str) -> Refusal:
    return Refusal(message, grpc.StatusCode.NOT_FOUND)
