"""Signs operators in and out, and stands before every page.

Two checks keep other sites from acting as an operator. The browser must say that a form came from this origin, which
covers the sign-in form too, and every other form must carry a key that only its session's pages hold.
"""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

import grpc
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import Response

from agent_reach.runtime.web import bounded_body, is_from_own_page
from control_plane.features.console.sessions import LIFETIMES, Sessions, SignedOut
from control_plane.features.console.view.visit import Backend, Visit, redirect, render
from control_plane.state.rpc import Refusal

COOKIE = "reach_console"
MAX_FORM_BYTES = 32 * 1024

Page = Callable[[Visit], Awaitable[Response]]


class Gate:
    def __init__(self, backend: Backend, sessions: Sessions) -> None:
        self._backend, self._sessions = backend, sessions

    def before(self, page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            secret, is_change = request.cookies.get(COOKIE, ""), request.method == "POST"
            form = await _own_form(request) if is_change else {}
            try:
                operator = await self._sessions.operator(secret)
            except SignedOut as reason:
                return _sign_in_form(str(reason), "/" if is_change else f"{request.url.path}?{request.url.query}", 401)
            form_key = hmac.digest(secret.encode(), b"form", "sha256").hex()
            if is_change and not hmac.compare_digest(form.get("form_key", "").encode(), form_key.encode()):
                raise _forbidden("This form is from an earlier sign-in, so nothing was changed. Load its page again.")
            request.state.visit = Visit(self._backend, request, operator, form, form_key)
            return await page(request.state.visit)

        return guarded

    async def sign_in(self, request: Request) -> Response:
        if request.method != "POST":  # opening a link uses nothing up, since chat and mail programs open links too
            return _sign_in_form("", "/", 200, request.query_params.get("code", ""))
        form = await _own_form(request)
        destination = _own_address(form.get("next", ""))
        try:
            if code := form.get("code"):
                secret = await self._sessions.open_by_code(code)
            else:
                secret = await self._sessions.open_by_token(form.get("token", "").strip())
        except SignedOut as reason:
            return _sign_in_form(str(reason), destination, 401)
        operator = await self._sessions.operator(secret)
        await self._backend.services.record(operator, "Console.SignIn", Empty(), Empty())
        response = redirect(destination)
        # The Origin header shows TLS that ends at a proxy.
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        response.set_cookie(COOKIE, secret, LIFETIMES["session"], secure=secure, httponly=True, samesite="lax")
        return response

    async def sign_out(self, visit: Visit) -> Response:
        await self._sessions.close(visit.request.cookies[COOKIE])
        response = redirect("/sign-in")
        response.delete_cookie(COOKIE)
        return response


async def _own_form(request: Request) -> dict[str, str]:
    if not is_from_own_page(request):
        raise _forbidden("This request did not come from the console's own pages, so nothing was changed.")
    body = await bounded_body(request, MAX_FORM_BYTES)
    if body is None:
        raise Refusal(f"The form is over {MAX_FORM_BYTES // 1024} KiB, so nothing was changed.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _own_address(address: str) -> str:
    """The address to return to after signing in, made relative so that it stays on this site."""
    return "/" + address.lstrip("/\\").removesuffix("?")


def _sign_in_form(problem: str, destination: str, status: int, code: str = "") -> Response:
    return render("sign_in.html", {"problem": problem, "destination": destination, "code": code}, status)


def _forbidden(message: str) -> Refusal:
    return Refusal(message, grpc.StatusCode.PERMISSION_DENIED)
