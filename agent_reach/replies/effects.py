"""What a failed reply proves about an action's effect.

Only a plain refusal proves that nothing happened. A wrong "nothing happened" gets an action carried out twice, while a
wrong "unknown" costs an operator a look, so every doubt here is "unknown".
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from agent_reach.catalog.expressions import Expression
from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.failure import Effect
from agent_reach.replies.reply import Reply

_ACKNOWLEDGING_STATUSES = (201, 202, 207)  # created, accepted, and done in part

# These match a member's name, in lower case and with only its letters.
_is_about_error = re.compile(
    r".*(errors?|err|msg|messages?|code|status|reasons?|exception|fault|warnings?)"
    r"|(err|fail).*|details?|title|type|description"
).fullmatch
_is_about_exchange = re.compile(
    r"ok|success|.*meta(data)?|extensions|links|headers?|debug|(stack)?trace|typename|(server)?time(stamp)?"
    r"|(request|req|trace|log|correlation|clientmutation)id"
).fullmatch
_is_result = re.compile(
    r"data|results?|id|(creat|updat|delet|insert|process|succeed|affect|accept)ed(count)?|sent"
).fullmatch

_is_unfinished = re.compile(r"pending|processing|queued|accepted|running|in.?progress|partial.*", re.I).fullmatch
# HTTP's 5xx, also padded with zeros; JSON-RPC's internal and server errors; and gRPC's names for the same.
_is_servers_code = re.compile(
    r"5\d\d0{0,3}|-32603|-320\d\d|internal|unknown|unavailable|data_loss|\S*time_?out", re.I
).fullmatch
_blames_server = re.compile(
    r"(internal|server|system|service|backend|database|fatal|unknown|unexpected|unhandled)[ _.-]?(api[ _.-]?)?"
    r"(error|exception|failure|fault|busy|unavailable)|timed[ _-]?out|deadline[ _-]?exceeded|went wrong"
    r"|(系统|服务器?|内部|未知)(错误|异常|繁忙)|超时",
    re.I,
).search


def effect_of_status(reply: Reply) -> Effect:
    """The effect of a request whose reply has a failing status."""
    is_refusal = 400 <= reply.status < 500 and reply.status != 408
    return Effect.NONE if is_refusal and not _graphql_has_run(reply.body) else Effect.UNKNOWN


def effect_of_unmet(reply: Reply, expression: str, found: Json, extract: Expression | None) -> Effect:
    """The effect of a request whose 2xx reply gives `expression`, of `success_when`, the wrong value `found`."""
    in_doubt = (
        found is None  # the upstream has not said no: the reply is one that we cannot read
        or expression == "status"
        or reply.status in _ACKNOWLEDGING_STATUSES
        or (isinstance(found, str) and _is_unfinished(found))
        or _graphql_has_run(reply.body)
        or any(_is_servers_code(said) or _blames_server(said) for said in _error_texts([found, reply.body]))
        or _carries_result(reply, re.findall(r"\w+", expression)[-1:], extract)
    )
    return Effect.UNKNOWN if in_doubt else Effect.NONE


def _graphql_has_run(body: Json) -> bool:
    """An error with a `path` arose while a field was resolved. It can turn to null what a mutation had written."""
    match body:
        case {"data": _, "errors": list(errors)}:
            return any(isinstance(error, dict) and isinstance(error.get("path"), list) for error in errors)
    return False


def _error_texts(value: Json, is_error: bool = True) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _error_texts(member, bool(_is_about_error(_letters(key))))
    elif isinstance(value, list):
        for member in value:
            yield from _error_texts(member, is_error)
    elif is_error:
        yield as_text(value)


def _carries_result(reply: Reply, tested: Collection[str], extract: Expression | None) -> bool:
    match reply.body:
        case {"data": dict(fields), "errors": [_, *_]} if any(member is not None for member in fields.values()):
            return True  # a GraphQL field was resolved, whatever its members are called
        case {"jsonrpc": _}:
            tested = [*tested, "id"]  # which is the request's
    rest = _payload(reply.body, tested)
    if extract:
        with suppress(ValueError):
            extracted = extract.search({"headers": reply.headers, "body": rest})
            if extracted is not rest and _payload(extracted, ()):
                return True
    if isinstance(rest, dict):
        # Beside an error, most single values at the top explain it.
        return any(isinstance(member, dict | list) or _is_result(_letters(key)) for key, member in rest.items())
    return isinstance(rest, list) and bool(rest)


def _payload(value: Json, tested: Collection[str]) -> Json:
    """`value` without what is empty, and without the members that give the verdict or describe the exchange."""
    if isinstance(value, list):
        return [kept for member in value if (kept := _payload(member, tested))]
    if not isinstance(value, dict):
        return value
    return {
        key: kept
        for key, member in value.items()
        if not (_is_about_exchange(_letters(key)) or _is_verdict(key, member, tested))
        and (kept := _payload(member, tested))
    }


def _is_verdict(key: str, member: Json, tested: Collection[str]) -> bool:
    name = _letters(key)
    if isinstance(member, dict) and "id" in member and "err" not in name:
        return False  # a `message` or a `status` with an id is a thing that was made
    return bool(_is_about_error(name)) or (key in tested and not isinstance(member, dict | list))


def _letters(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())
