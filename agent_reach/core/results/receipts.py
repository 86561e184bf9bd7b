"""What a model is told of an action that succeeded: that it is done, and what it did not already know of the result."""

import re
from collections.abc import Iterator

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json, JsonObject, encode, preview
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.results.field_order import LONG_TEXT, Kind, kind_of
from agent_reach.core.results.records import find_records
from agent_reach.core.results.tokens import fits
from agent_reach.templates import placeholders_in

_SHORT = 100  # tokens: a reply that is no longer costs less than a note of what it lacks
_MOST_TOKENS = 140
_DEEPEST_WRAPPER = 2
_PAGE_FOR_PEOPLE = re.compile(r"(html|web|browser_download|hosted\w*)_?(url|link)|permalink|webViewLink", re.IGNORECASE)
_CREDENTIAL = re.compile(r"secret|token|password|sha1|key$", re.IGNORECASE)


def reports_trouble(reply: Json) -> bool:
    """Some APIs answer 200 to what they did not do."""
    return isinstance(reply, dict) and (
        any(reply.get(flag) is False for flag in ("ok", "success"))
        or any(reply.get(field) for field in ("error", "errors", "errcode"))
    )


def targets_of(capability: Capability, secrets: SecretParams, params: JsonObject) -> str:
    """The values in the request's path, which say what was acted on."""
    shown = secrets.masked(params)
    names = [each.name for each in placeholders_in(capability.request.get("path")) if each.name in params]
    return "".join(f", {name} {preview(shown[name], 60)}" for name in names)


def receipt_of(reply: Json, params: JsonObject, tokens: int) -> Json:
    """The record that was made or changed, in short. It is `reply` itself if that is short or is no such record."""
    encoded = encode(reply)
    if not isinstance(reply, dict) or fits(encoded, _SHORT) or find_records(reply) or reports_trouble(reply):
        return reply
    sent = set(_texts(params))
    news = sum(len(text) for text in _texts(reply) if " " in text and len(text) > LONG_TEXT and text not in sent)
    if news > len(encoded) // 3:  # a translation or a completion, for which the call was made
        return reply
    fields = sorted(_candidates(reply, params, sent, ()), key=lambda field: field[0])
    if not any(rank == Kind.ID for rank, _ in fields):
        return reply
    kept: set[tuple[str, ...]] = set()
    for _, path in fields[:_MOST_TOKENS]:
        if fits(encode(_only(reply, kept | {path})), min(tokens, _MOST_TOKENS)):
            kept.add(path)
    return _only(reply, kept)


def _candidates(
    record: JsonObject, params: JsonObject, sent: set[str], path: tuple[str, ...]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each with its rank. A field that a parameter names shows what the upstream made of that parameter."""
    kinds = {key: kind_of(key, value) for key, value in record.items()}
    is_wrapper = not any(kinds[key] is Kind.ID and not isinstance(record[key], dict | list) for key in record)
    asked = set(_keys(params))
    for key, value in record.items():
        kind, at = kinds[key], (*path, key)
        if isinstance(value, dict) and is_wrapper and len(path) < _DEEPEST_WRAPPER:
            yield from _candidates(value, params, sent, at)
        elif isinstance(value, dict | list):
            if key in asked:
                yield Kind.STATE, at
        elif key in asked and not (isinstance(value, str) and value in sent and kind > Kind.STATE):
            yield min(kind, Kind.STATE), at
        elif not value or value in sent:
            continue
        elif _PAGE_FOR_PEOPLE.fullmatch(key) or (_CREDENTIAL.search(key) and kind is not Kind.ID):
            yield Kind.STATE, at
        elif kind <= Kind.PLAIN and kind is not Kind.DATE and not isinstance(value, bool):
            yield kind, at


def _only(record: JsonObject, paths: set[tuple[str, ...]]) -> JsonObject:
    shown = {}
    for key, value in record.items():
        if (key,) in paths:
            shown[key] = _named(value)
        elif below := {path[1:] for path in paths if path[0] == key}:
            shown[key] = _only(value, below)
    return shown


def _named(value: Json) -> Json:
    """A nested record by its first name, or else by its first identifier."""
    if isinstance(value, list):
        return [_named(item) for item in value]
    if isinstance(value, dict):
        plain = {key: each for key, each in value.items() if each and not isinstance(each, dict | list)}
        for kind in (Kind.NAME, Kind.ID):
            if key := next((key for key, each in plain.items() if kind_of(key, each) is kind), None):
                return {key: value[key]}
    return value


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)


def _keys(params: JsonObject) -> Iterator[str]:
    for key, value in params.items():
        yield key
        if isinstance(value, dict):
            yield from _keys(value)
