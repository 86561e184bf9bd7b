"""The faults that a check injects: upstream failures, and strings that break careless encoders."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from defusedxml import ElementTree
from msgspec.structs import replace

from agent_reach.catalog.expressions import same
from agent_reach.catalog.parameters import ExampleReply
from agent_reach.catalog.scalars import Condition
from agent_reach.cli.check.stand_in import Request, Silence
from agent_reach.common.exact_json import Json, dumps, loads

# ASCII and other text are in separate strings, because a header takes only ASCII.
AWKWARD = [
    "a/b?c=d&e#f%20g+h",
    "../..",
    "\"it's\" \\ ', 1); --",
    "<a>&amp;]]>",
    "{x} ${y} $(z) %s",
    "one\r\nX-Two: 2",
    "中文 é 🙂",
]


class Fault(NamedTuple):
    name: str
    reply: ExampleReply | Silence
    may_have_applied: bool  # whether an action may have been carried out


_HTML: dict[str, str | int] = {"content-type": "text/html"}

FAULTS = [
    Fault("401", ExampleReply(401), False),
    Fault("429", ExampleReply(429), False),
    Fault("500", ExampleReply(500), True),
    Fault("an HTML error page", ExampleReply(502, _HTML, "<h1>Bad Gateway</h1>"), True),
    Fault("a dropped connection", Silence.DROP, True),
    Fault("no answer", Silence.HANG, True),
]

_VERDICT = re.compile(r"(err(or)?|ret|result|status)_?(code|no)|code|ret|success|ok", re.IGNORECASE)
_GOOD = (0, 200, "0", "200", True, "ok", "OK", "success", "SUCCESS")
_PLAIN_PATH = re.compile(r'(body|headers)(\.(\w+|"[\w-]+"))+')


def business_failures(reply: ExampleReply, success_when: Condition | None) -> Iterator[tuple[str, ExampleReply]]:
    """A good reply with its status kept: as a page in place of its data, and with each sign of success reversed."""
    if isinstance(reply.body, (dict, list)):
        yield f"{reply.status} with an HTML page", ExampleReply(reply.status, _HTML, "<html><h1>Sign in</h1></html>")
    body = reply.body if isinstance(reply.body, dict) else {}
    if success_when:
        named = (text for text in success_when.source if _PLAIN_PATH.fullmatch(text))
        paths = [text.replace('"', "").split(".") for text in named]
    else:
        paths = [["body", key] for key in body if _VERDICT.fullmatch(key) and any(same(body[key], g) for g in _GOOD)]
    for part, *keys in paths:
        if part == "headers" or body:
            corrupted, value = _corrupted(getattr(reply, part), keys)
            yield f"{reply.status} with {'.'.join([part, *keys])} = {dumps(value)}", replace(reply, **{part: corrupted})


def _corrupted(value: Json, keys: list[str]) -> tuple[Json, Json]:
    """A copy with another value at `keys`, and that value."""
    if not keys:
        other = not value if isinstance(value, bool) else 99999 if isinstance(value, int) else "FAILED"
        return other, other
    members = value if isinstance(value, dict) else {}
    member, other = _corrupted(members.get(keys[0]), keys[1:])
    return members | {keys[0]: member}, other


def has_arrived(text: str, requests: list[Request]) -> bool:
    """Whether `text` is within one value of a request, as a server would decode it."""
    return any(text in value for request in requests for value in _values(request))


def _values(request: Request) -> Iterator[str]:
    path, _, query = request.target.partition("?")
    yield from map(unquote, path.split("/"))
    encoded = [value for _, value in parse_qsl(query)]
    headers = {name.lower(): value for name, value in request.headers}
    encoded += [*headers.values(), *map(unquote, headers.get("cookie", "").split(";"))]
    body, content_type = request.body.decode(errors="replace"), headers.get("content-type", "")
    if "urlencoded" in content_type:
        encoded += [value for _, value in parse_qsl(body)]
    elif "xml" in content_type:
        with suppress(ElementTree.ParseError):
            for element in ElementTree.fromstring(request.body).iter():
                yield from (element.text or "", *element.attrib.values())
    elif "json" in content_type:
        with suppress(ValueError):
            encoded += _strings(loads(body))
    else:
        yield body
    for value in encoded:
        yield value
        with suppress(ValueError):  # a field may hold JSON in its turn
            yield from _strings(loads(value))


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
