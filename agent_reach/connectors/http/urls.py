"""A request's URL. Whatever a caller or an upstream supplies, it stays within the connector's origins.

URLs are parsed by the client's own parser, so that what is checked is what is sent.
"""

from urllib.parse import quote

from pyreqwest.http import Url

from agent_reach.common.exact_json import Json, as_text, preview
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.common.problems import mistake
from agent_reach.connectors.http import styles
from agent_reach.connectors.http.fields import PLAIN, Fields, check_styles
from agent_reach.connectors.http.links import Links, refuse_detours
from agent_reach.connectors.http.spec import HttpRequest
from agent_reach.templates import ABSENT, Placeholder, Scope, Text, compile_value

MAX_URL_LENGTH = 65_000

_NOT_SEGMENTS = frozenset({"", ".", ".."})


def parse_url(text: str, *place: str) -> Url:
    """A URL from a connector's settings."""
    url = Url(text) if Url.is_valid(text) else None
    if url is None or url.scheme not in ("http", "https") or "{" in text:
        raise mistake("Expected a URL such as https://api.example.com/v1.", *place)
    if url.username or url.password:
        instead = "give the sidecar --proxy-login" if place == ("proxy",) else "use a 'basic' credential"
        raise mistake(f"A catalog holds no password. Remove it from the URL, and {instead}.", *place)
    if url.query_string or url.fragment:
        raise mistake("This URL cannot have a ? or # part. Put parameters under a request's 'query'.", *place)
    return url


def within_origin(base: Url | str, reference: str) -> str | None:
    """`reference` resolved against `base`, unless it leads elsewhere."""
    start = Url(str(base))
    try:
        url = start.join(reference)
    except ValueError:
        return None
    same_origin = url.scheme == start.scheme and url.authority == start.authority
    return str(url.with_fragment(None)) if same_origin else None


class UrlTemplate:
    def __init__(self, base: Url, request: HttpRequest, links: Links | None = None) -> None:
        if "#" in request.path or "://" in request.path.partition("?")[0]:
            raise mistake("Write only what follows the connector's base_url, with no # part: /tickets/{id}", "path")
        path, mark, inline_query = request.path.partition("?")
        start = f"{str(base).rstrip('/')}/" if path else str(base)
        text = Text(path.removeprefix("/"))
        check_styles("path", request.styles.path, [each.name for each in text.placeholders], styles.PATH_STYLES)
        self._base, self._links = base, links if request.links else None
        self._parts = [start, *text.parts]
        self._styles = request.styles.path
        self._inline_query = Text(mark + inline_query) if inline_query else None
        self._query = Fields("query", request.query, request.styles.query) if request.query else None
        self._whole = compile_value(request.url) if request.url else None

    def render(self, scope: Scope, link: str = "") -> str:
        if link:
            url = self._follow(link, scope)
        elif self._whole and (whole := self._whole(scope)) is not ABSENT and whole is not None:
            refuse_detours(whole := as_text(whole))
            url = self._links.allowed(whole) if self._links else self._follow(whole, scope)
        elif self._links and self._whole and len(self._parts) == 1:
            raise invalid_params("A link is required, but none came.")
        else:
            url = self._path(scope)
            if self._inline_query:
                url += self._inline_query.render(scope, lambda value: styles.percent_encode(styles.spell(value)))
            if self._query and (query := self._query.encode(scope)):
                url += f"&{query}" if self._inline_query else f"?{query}"
        if len(url) > MAX_URL_LENGTH:
            message = f"The parameters make a URL of {len(url):,} characters, and the limit is {MAX_URL_LENGTH:,}."
            raise Failure(Code.TOO_LARGE, message, "Send fewer or shorter values. Nothing was sent.")
        return url

    def _path(self, scope: Scope) -> str:
        url = ""
        for part in self._parts:
            url += part if isinstance(part, str) else self._segment(part, part.look_up(scope))
        return url

    def _follow(self, link: str, scope: Scope) -> str:
        url = within_origin(self._path(scope), link)
        if url is None:
            raise invalid_params(f"The URL is outside {self._base.origin_ascii}, the only origin that may be reached.")
        return url

    def _segment(self, placeholder: Placeholder, value: Json) -> str:
        name = placeholder.name
        style = self._styles.get(name, PLAIN)
        if type(value) is int and style is PLAIN:
            return str(value)
        if value is ABSENT or value is None:
            raise invalid_params(f"{name}: a value is required, but none came.")
        text = styles.joined(name, value, style, quote if style.allow_reserved else styles.percent_encode)
        # Servers and the client itself resolve these, which would lead to another resource.
        if not _NOT_SEGMENTS.isdisjoint(text.split("/")):
            raise invalid_params(f'{name}: {preview(value)} cannot stand in a path. Give a name, not "", "." or "..".')
        return text
