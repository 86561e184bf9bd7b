"""The named values of a request: its query or form, its headers and its cookies."""

import re
from collections.abc import Iterable, Mapping

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import mistake, suggest
from agent_reach.connectors.http import styles
from agent_reach.connectors.http.spec import HttpRequest, Style
from agent_reach.templates import ABSENT, Scope, Text, compile_value, is_fixed

PLAIN = Style()

_is_header_name = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_has_control = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search
_FRAMING = ("content-length", "transfer-encoding")


def check_styles(where: str, given: Mapping[str, Style], names: list[str] | None, allowed: tuple[str, ...]) -> None:
    for name, style in given.items():
        if names is not None and name not in names:
            raise mistake(f"{name!r} is not in this request's {where}. {suggest(name, names)}", "styles", where, name)
        if style.style and style.style not in allowed:
            message = f"{style.style!r} is not a style for {where}. Use one of: {', '.join(allowed)}."
            raise mistake(message, "styles", where, name)


class Fields:
    """A query, a form or cookies. Absent and null values are left out."""

    def __init__(self, where: str, template: JsonObject | str, given: Mapping[str, Style]) -> None:
        self._declared = list(template) if isinstance(template, dict) else None
        check_styles(where, given, self._declared, styles.PAIR_STYLES)
        self._render = compile_value(template)
        self._styles = given

    def encode(self, scope: Scope, separator: str = "&") -> str:
        pieces = []
        for name, value in (fields := fields_of(self._render(scope))).items():
            if value is None:
                continue
            spelled = styles.pairs(name, value, self._styles.get(name, PLAIN))
            if isinstance(value, dict):
                self._refuse_overrides(name, spelled, self._declared or fields)
            pieces += [f"{key}={text}" for key, text in spelled]
        return separator.join(pieces)

    def _refuse_overrides(self, name: str, spelled: styles.Pairs, names: Iterable[str]) -> None:
        """An exploded object names its own fields, and must not stand in for one that policy has checked."""
        others = {styles.percent_encode(other).lower() for other in names if other != name}
        for key, _ in spelled:
            if key.lower() in others:
                raise invalid_params(f"{name}: the key {key!r} is another field of this request. Leave it out.")


def fields_of(value: Json) -> JsonObject:
    if value is ABSENT or value is None:
        return {}
    if not isinstance(value, dict):
        raise invalid_params("A form is made from an object, but another kind of value came.")
    return value


def check_header(name: str, value: Json, *place: str) -> None:
    """Raises a `mistake` for a header, as a catalog spells it, that cannot be sent."""
    if not _is_header_name(name):
        raise mistake(f"{name!r} is not a header name. Use letters, digits and hyphens.", *place)
    if name.lower() in _FRAMING:
        raise mistake(f"{name} is worked out for each request. Remove it.", *place)
    if isinstance(value, str) and _has_control(value):
        raise mistake("A header is one line of text. Remove the line break or control character.", *place)


def check_headers(headers: Mapping[str, Json]) -> None:
    for name, value in headers.items():
        check_header(name, value, "headers", name)


def header_value(name: str, text: str) -> str:
    if _has_control(text):
        raise invalid_params(f"{name}: this is sent as a header, so it cannot hold a line break or control character.")
    return text


class ConnectorHeaders:
    """A connector's own headers, by lower-case name. They can read the context, to say for whom a request is made."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.fixed: dict[str, str] = {}
        self.by_context: dict[str, Text] = {}
        for name, value in headers.items():
            text = Text(value)
            if not is_fixed(value):
                self.fixed[name.lower()] = value  # validation refuses it, but a stored catalog may have it
            elif text.placeholders:
                self.by_context[name.lower()] = text
            else:
                self.fixed[name.lower()] = text.render({})

    def render(self, scope: Scope) -> dict[str, str]:
        """Raises `Failure` if the context lacks a value, so that no request is made as nobody."""
        headers = self.fixed.copy()
        for name, text in self.by_context.items():
            for placeholder in text.placeholders:
                # Servers take an empty header for none, and strip spaces, so either would stand for another user.
                if not (value := placeholder.look_up(scope)) or value != value.strip() or _has_control(value):
                    rule = "must be one line of text, not empty, and with no space around it"
                    raise invalid_params(f"{placeholder.name}, which the agent's code sets, {rule}.")
            headers[name] = text.render(scope)
        return headers


class Headers:
    """A request's headers and cookies, over the connector's. Names are in lower case, so each is sent once.

    A header that the connector fills from the context is never replaced by a parameter.
    """

    def __init__(self, shared: Mapping[str, str], request: HttpRequest) -> None:
        check_styles("headers", request.styles.headers, list(request.headers), styles.HEADER_STYLES)
        check_headers(request.headers)
        self._shared = ConnectorHeaders(shared)
        for name, value in request.headers.items():
            if is_fixed(value):
                self._shared.by_context.pop(name.lower(), None)
        self._templates = [
            (name, compile_value(value), request.styles.headers.get(name, PLAIN))
            for name, value in request.headers.items()
            if name.lower() not in self._shared.by_context
        ]
        self._cookies = Fields("cookies", request.cookies, request.styles.cookies) if request.cookies else None

    def render(self, scope: Scope) -> dict[str, str]:
        headers = self._shared.render(scope)
        for name, render, style in self._templates:
            if (value := render(scope)) is not ABSENT and value is not None:
                headers[name.lower()] = header_value(name, styles.joined(name, value, style, str))
        if self._cookies and (cookies := self._cookies.encode(scope, "; ")):
            add_cookies(headers, cookies)
        return headers


def add_cookies(headers: dict[str, str], cookies: str) -> None:
    headers["cookie"] = f"{headers['cookie']}; {cookies}" if "cookie" in headers else cookies
