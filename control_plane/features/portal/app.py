"""The portal's addresses, and the checks that stand before every page.

- A link's page is shown only to the person whom the link is for, who proves that at their identity provider.
- A form is taken only from the portal's own pages, as the browser tells.
"""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from redis.exceptions import RedisError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from agent_reach.runtime.web import PAGE_HEADERS, bounded_body, is_from_own_page, with_headers
from control_plane.features.portal.links import Link, Links, Person
from control_plane.features.portal.visit import Visit
from control_plane.features.sign_in import Cookies, SignIn, SignInError

Page = Callable[[Visit], Awaitable[Response]]
LinkPage = Callable[[Visit, Link], Awaitable[Response]]

SESSION_LIFETIME = 15 * 60
BROWSER_LIFETIME = 24 * 3600
LARGEST_FORM = 8 * 1024
LONGEST_NAME = 200

# `form-action` is left out, since it would also stop a form's redirect to an authorization server.
_POLICY = "default-src 'none'; style-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'"


class Portal:
    def __init__(self, links: Links, cookies: Cookies, sign_in: SignIn) -> None:
        # By the kind of link. A page gets a GET or a POST from the link's own person, and a POST has claimed the link.
        self.link_pages: dict[str, LinkPage] = {}
        self._links, self._cookies, self._sign_in = links, cookies, sign_in
        self._routes: list[BaseRoute] = [Mount("/static", StaticFiles(packages=[(__package__, "static")]))]
        self.add("/link/{code}", self._open_link)
        self.add("/sign-in", self._begin_sign_in)
        self.add("/sign-in/{provider}", self._finish_sign_in)
        self.add("/sign-out", self._sign_out)

    def add(self, path: str, page: Page, *, signed_in: bool = False) -> None:
        async def serve(request: Request) -> Response:
            browser = self._cookies.get(request, "browser", str) or secrets.token_urlsafe(16)
            visit = Visit(self._links.url, request, browser, self._cookies.get(request, "person", Person))
            if request.method == "POST":
                visit = replace(visit, form=await _own_form(request))
            response = await (self._ask_to_sign_in(visit) if signed_in and not visit.person else page(visit))
            self._cookies.set(response, "browser", browser, BROWSER_LIFETIME)
            return response

        self._routes.append(Route(path, serve, methods=["GET", "POST"]))

    def app(self) -> ASGIApp:
        problems = dict.fromkeys((SignInError, RedisError, HTTPException, Exception), self._problem)
        app = Starlette(routes=self._routes, exception_handlers=problems)
        return with_headers(app, PAGE_HEADERS | {"content-security-policy": _POLICY})

    async def _open_link(self, visit: Visit) -> Response:
        link = await self._links.opened(visit.request.path_params["code"], visit.browser)
        if link and (provider := link.person.provider):
            here = visit.request.url.path
            if visit.person is None or visit.person.provider != provider:
                return await self._sign_in.begin(provider, here)
            if visit.person.id != link.person.id:
                text = (
                    "It was made for another person, so it does nothing for you. If somebody sent it to you, ignore it."
                )
                again = "/sign-in?" + urlencode({"provider": provider, "next": here, "afresh": 1})
                return visit.say("This link is not yours", text, 403, {"Sign in as somebody else": again})
        if link and visit.form is not None:
            link = await self._links.claim(link, visit.browser)
        if link is None:
            text = "A link works once, and for a few minutes. If you need a new one, ask where you got this one."
            return visit.say("This link has expired", text, 410)
        return await self.link_pages[link.kind](visit, link)

    async def _ask_to_sign_in(self, visit: Visit) -> Response:
        here, providers = visit.request.url.path, self._sign_in.providers
        if len(providers) == 1:
            return await self._sign_in.begin(providers[0], here)
        choices = {name: "/sign-in?" + urlencode({"provider": name, "next": here}) for name in providers}
        text = (
            "Choose where you sign in." if choices else "Nobody can sign in here. Ask the operator for what you need."
        )
        return visit.say("Sign in", text, links=choices)

    async def _begin_sign_in(self, visit: Visit) -> Response:
        query = visit.request.query_params
        return await self._sign_in.begin(
            query.get("provider", ""), query.get("next", "")[:200], afresh="afresh" in query
        )

    async def _finish_sign_in(self, visit: Visit) -> Response:
        provider = visit.request.path_params["provider"]
        user = await self._sign_in.finish(provider, visit.request)
        response = RedirectResponse(f"{visit.url}/{user.destination.lstrip('/')}", 303)
        self._cookies.set(response, "person", Person(user.id, user.name[:LONGEST_NAME], provider), SESSION_LIFETIME)
        return response

    async def _sign_out(self, visit: Visit) -> Response:
        if visit.form is None:
            raise HTTPException(404)
        response = replace(visit, person=None).say("You have signed out", "You can close this page.")
        self._cookies.set(response, "person", None, 0)
        return response

    def _problem(self, request: Request, error: Exception) -> Response:
        visit = Visit(self._links.url, request)
        if isinstance(error, SignInError):
            return visit.say("You are not signed in", str(error), 400)
        if isinstance(error, RedisError):
            return visit.say("This is unavailable just now", "Try again shortly.", 503)
        if isinstance(error, HTTPException) and error.status_code == 403:
            return visit.say("Nothing was changed", error.detail, 403)
        if isinstance(error, HTTPException):
            return visit.say("There is no such page", "Check that you have the whole link.", error.status_code)
        return visit.say("Something went wrong", "Tell the operator, whose log has the cause.", 500)


async def _own_form(request: Request) -> dict[str, str]:
    if not is_from_own_page(request) or (body := await bounded_body(request, LARGEST_FORM)) is None:
        raise HTTPException(403, "This request did not come from one of this site's own pages.")
    return dict(parse_qsl(body.decode(errors="replace")))
