"""The ways in which a check makes the upstream fail."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach.catalog.expressions import same
from agent_reach.catalog.parameters import ExampleReply
from agent_reach.catalog.scalars import Condition
from agent_reach.cli.check.stand_in import Silence
from agent_reach.common.exact_json import Json, dumps


class Fault(NamedTuple):
    name: str
    reply: ExampleReply | Silence
    is_doubtful: bool  # whether an action may have been carried out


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
            spoiled, value = _spoiled(getattr(reply, part), keys)
            yield f"{reply.status} with {'.'.join([part, *keys])} = {dumps(value)}", replace(reply, **{part: spoiled})


def _spoiled(value: Json, keys: list[str]) -> tuple[Json, Json]:
    """A copy with another value at `keys`, and that value."""
    if not keys:
        other = not value if isinstance(value, bool) else 99999 if isinstance(value, int) else "FAILED"
        return other, other
    members = value if isinstance(value, dict) else {}
    member, other = _spoiled(members.get(keys[0]), keys[1:])
    return members | {keys[0]: member}, other
