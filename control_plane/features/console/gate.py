"""Signs operators in and out, and stands before every page.

Two checks keep other sites from acting as an operator. The browser must say that a form came from this origin, which
covers the sign-in form too, and every other form must carry a key that only its session's pages hold.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeAlias
from urllib.parse import parse_qsl

import grpc
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from agent_reach.runtime.web import bounded_body, is_from_own_page
from control_plane.features.console.sessions import LIFETIMES, Sessions, SignedOut
from control_plane.features.console.view.forms import Answer, Feedback, Forms, notes_in, own_address
from control_plane.features.console.view.visit import Backend, Visit, render
from control_plane.state.rpc import Refusal

COOKIE = "reach_console"
MAX_FORM_BYTES = 1024 * 1024  # the inbox is one form, with a note on each card

_NOT_RECORDED = "What you pressed was not carried out, because your sign-in had ended."

Page: TypeAlias = Callable[[Visit], Awaitable[Response]]
Change: TypeAlias = Callable[[Visit], Awaitable[Answer]]
Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]


class Gate:
    def __init__(self, backend: Backend, sessions: Sessions) -> None:
        self._backend, self._sessions, self._forms = backend, sessions, Forms(backend.redis)

    def before(self, page: Page) -> Endpoint:
        async def guarded(request: Request) -> Response:
            secret = request.cookies.get(COOKIE, "")
            try:
                operator = await self._sessions.operator(secret)
            except SignedOut as reason:
                return _sign_in_form(str(reason), {"next": f"{request.url.path}?{request.url.query}"})
            feedback, pauses = await self._forms.take(secret), await self._backend.pauses()
            request.state.visit = Visit(self._backend, request, operator, {}, _form_key(secret), feedback, pauses)
            return await page(request.state.visit)

        return guarded

    def before_change(self, change: Change) -> Endpoint:
        async def guarded(request: Request) -> Response:
            secret, form = request.cookies.get(COOKIE, ""), await _own_form(request)
            try:
                operator = await self._sessions.operator(secret)
            except SignedOut as reason:
                carried = {"next": form.get("back", ""), "interrupted": "yes", **notes_in(form)}
                return _sign_in_form(f"{reason} Nothing was changed. Sign in, and then do it again.", carried)
            _check_key(form, secret)
            request.state.visit = visit = Visit(self._backend, request, operator, form, _form_key(secret))
            return await self._follow(await self._forms.once(secret, form, lambda: change(visit)), secret)

        return guarded

    async def sign_in(self, request: Request) -> Response:
        if request.method != "POST":  # opening a link uses nothing up, since chat and mail programs open links too
            return _sign_in_form("", {"code": request.query_params.get("code", "")}, 200)
        form, earlier = await _own_form(request), request.cookies.get(COOKIE, "")
        # Only the browser that was shown this form knows its id, so only that one is answered a second time.
        proof = " ".join(form.get(name, "") for name in ("page_id", "code", "token"))
        try:
            answer = await self._forms.once(proof, form, lambda: self._open(form, earlier))
        except SignedOut as reason:
            if form.get("code"):
                with suppress(SignedOut):
                    name = (await self._sessions.operator(earlier)).name
                    feedback = Feedback(f"That link cannot be used again. You are still signed in as {name}.", "warn")
                    return await self._follow(Answer("/", feedback), earlier)
            carried = {name: form.get(name, "") for name in ("next", "interrupted")}
            return _sign_in_form(str(reason), carried | notes_in(form))
        response = await self._follow(answer, answer.session)
        # The Origin header shows TLS that ends at a proxy.
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        response.set_cookie(COOKIE, answer.session, LIFETIMES["session"], secure=secure, httponly=True, samesite="lax")
        return response

    async def sign_out(self, request: Request) -> Response:
        form = await _own_form(request)
        if secret := request.cookies.get(COOKIE):
            _check_key(form, secret)
            await self._sessions.close(secret)
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(COOKIE)
        return response

    async def _open(self, form: Mapping[str, str], earlier: str) -> Answer:
        if code := form.get("code"):
            secret = await self._sessions.open_by_code(code)
        else:
            secret = await self._sessions.open_by_token(form.get("token", "").strip())
        await self._sessions.close(earlier)  # its cookie is about to be replaced, so no sign-out could end it
        await self._backend.services.record(await self._sessions.operator(secret), "Console.SignIn", Empty(), Empty())
        feedback = Feedback(_NOT_RECORDED, "warn", notes=notes_in(form)) if form.get("interrupted") else None
        return Answer(own_address(form.get("next", "")), feedback, secret)

    async def _follow(self, answer: Answer, secret: str) -> Response:
        if answer.feedback:
            await self._forms.leave(secret, answer.feedback)
        return RedirectResponse(answer.location, 303)


async def _own_form(request: Request) -> dict[str, str]:
    """The form's fields, with those that its button put in the address."""
    if not is_from_own_page(request):
        raise _forbidden("This request did not come from the console's own pages, so nothing was changed.")
    body = await bounded_body(request, MAX_FORM_BYTES)
    if body is None:
        raise Refusal(f"The form is over {MAX_FORM_BYTES // 1024:,} KiB, so nothing was changed.")
    return {**request.query_params, **dict(parse_qsl(body.decode(errors="replace")))}


def _form_key(secret: str) -> str:
    return hmac.digest(secret.encode(), b"form", "sha256").hex()


def _check_key(form: Mapping[str, str], secret: str) -> None:
    if not hmac.compare_digest(form.get("form_key", "").encode(), _form_key(secret).encode()):
        raise _forbidden("This form is from an earlier sign-in, so nothing was changed. Load its page again.")


def _sign_in_form(problem: str, carried: Mapping[str, str], status: int = 401) -> Response:
    fields = {**carried, "page_id": secrets.token_urlsafe(16)}
    return render("sign_in.html", {"problem": problem.strip(), "fields": fields}, status)


def _forbidden(message: str) -> Refusal:
    return Refusal(message, grpc.StatusCode.PERMISSION_DENIED)
