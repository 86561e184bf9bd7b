"""Strings that break careless encoders, and whether one arrived as it was sent."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from defusedxml import ElementTree

from agent_reach.cli.check.stand_in import Request
from agent_reach.common.exact_json import Json, loads

# Those in ASCII come apart from the rest, since a header takes only them.
AWKWARD = [
    "a/b?c=d&e#f%20g+h",
    "../..",
    "\"it's\" \\ ', 1); --",
    "<a>&amp;]]>",
    "{x} ${y} $(z) %s",
    "one\r\nX-Two: 2",
    "中文 é 🙂",
]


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
