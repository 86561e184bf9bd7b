"""The console's addresses, the headers on every answer, and its error pages."""

import grpc
from redis.exceptions import RedisError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from agent_reach.runtime.web import PAGE_HEADERS, with_headers
from control_plane.features.console.gate import Gate, Page
from control_plane.features.console.pages import calls, catalog, inbox, pauses
from control_plane.features.console.sessions import Sessions
from control_plane.features.console.view.visit import Backend, compile_templates, render
from control_plane.state.rpc import Refusal

PAGES: dict[str, Page] = {
    "/": catalog.overview,
    "/inbox": inbox.inbox,
    "/approval": inbox.approval,
    "/pauses": pauses.pauses,
    "/calls": calls.history,
    "/calls.csv": calls.export,
    "/call": calls.call,
    "/run": calls.run,
    "/capabilities": catalog.capabilities,
    "/capability": catalog.capability,
    "/agents": catalog.agents,
    "/agent": catalog.agent,
    "/resolve": catalog.resolve,
}

# No page has a script, or a style of its own.
HEADERS = PAGE_HEADERS | {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
}

_STATUSES = {
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.FAILED_PRECONDITION: 409,
    grpc.StatusCode.UNAVAILABLE: 503,
}


def console_app(backend: Backend, sessions: Sessions) -> ASGIApp:
    compile_templates()
    gate = Gate(backend, sessions)
    routes = [
        *(Route(path, gate.before(page)) for path, page in PAGES.items()),
        Route("/inbox/decide", gate.before_change(inbox.decide), methods=["POST"]),
        Route("/pause", gate.before_change(pauses.change), methods=["POST"]),
        Route("/sign-out", gate.sign_out, methods=["POST"]),
        Route("/sign-in", gate.sign_in, methods=["GET", "POST"]),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    problems = dict.fromkeys((Refusal, RedisError, HTTPException, Exception), _problem)
    return with_headers(Starlette(routes=routes, exception_handlers=problems), HEADERS)


def _problem(request: Request, error: Exception) -> Response:
    status, message = 500, "The control plane's log has the cause."
    if isinstance(error, Refusal):
        status, message = _STATUSES.get(error.code, 400), str(error)
    elif isinstance(error, RedisError):
        status, message = 503, "The control plane cannot use Redis just now. Try again shortly."
    elif isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page."
    visit = getattr(request.state, "visit", None)
    return render("problem.html", {"visit": visit, "waiting": 0, "status": status, "message": message}, status)
