"""A cut-down catalog, and a throwaway stack to run it: one capability with what it calls, and one agent.

The excerpt has no other capability, probe or event source, so a check sets nothing else going. With a stand-in it also
has no real address and no credential.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from agent_reach import Client
from agent_reach.catalog.model import SECTIONS, Catalog
from agent_reach.cli.dev.stack import DevStack
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import mistake
from agent_reach.validation.files import CatalogFiles

AGENT = "check"

# Keys that make a call wait for a person, a limit, or other replies than the example's one.
_ONLY_LIVE = ("approval", "preconditions", "verify", "undo", "fallback", "cache", "rate_limit", "paging", "job")
_KEPT_SETTINGS = ("headers", "max_reply_bytes")
_NOT_REFERENCES = ("input", "output", "request", "params", "mapping", "example_calls", "sample_result")
_NEVER = 10**9


def excerpt(document: JsonObject, name: str, stand_in_url: str | None) -> JsonObject:
    """`document` must be a valid catalog."""
    kept: JsonObject = {section: {} for section in SECTIONS}
    waiting = [name]
    while waiting:
        if (each := waiting.pop()) in kept["capabilities"] or each not in document["capabilities"]:
            continue
        entry = document["capabilities"][each]
        if connector_name := entry.get("connector"):
            connector = document["connectors"][connector_name]
            if stand_in_url:
                entry, connector = _against(stand_in_url, entry, connector)
            kept["connectors"][connector_name] = _without(connector, "health")
            if credential := connector.get("credential"):
                kept["credentials"][credential] = document["credentials"][credential]
        kept["capabilities"][each] = entry
        waiting += [*_references(entry), *_redaction_of(entry).get("detect_with", ())]
    kept["agents"][AGENT] = {"allow": [{"capability": "*", "actions": True}]}
    return kept


def _against(url: str, entry: JsonObject, connector: JsonObject) -> tuple[JsonObject, JsonObject]:
    entry, settings = _without(entry, *_ONLY_LIVE), connector.get("http")
    if redact := _redaction_of(entry):  # the stand-in cannot answer for a detector
        entry["result"] = entry["result"] | {"redact": _without(redact, "detect_with")}
    if settings is None:
        # Replies have one shape for every connector, so all but the request itself can be checked over HTTP.
        names = entry.get("input", {}).get("properties", {})
        request = {"method": "POST", "json": {name: f"{{{name}}}" for name in names}}
        if variants := entry.get("variants"):
            entry["variants"] = [each | {"request": request} if "request" in each else each for each in variants]
        else:
            entry["request"] = request
        settings = {"base_url": url}
    http = {key: settings[key] for key in _KEPT_SETTINGS if key in settings}
    http["base_url"] = url + urlsplit(settings["base_url"]).path
    return entry, {"http": http, "breaker": {"failures": _NEVER}}


def _redaction_of(entry: JsonObject) -> JsonObject:
    return entry.get("result", {}).get("redact") or {}


def _references(value: Json) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for key, member in _without(value, *_NOT_REFERENCES).items():
            yield from [member] if key == "capability" and isinstance(member, str) else _references(member)


def _without(entry: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in entry.items() if key not in keys}


@contextmanager
def throwaway_client(files: CatalogFiles) -> Iterator[Client]:
    """A client of an excerpt's one agent, on a stack that leaves nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="reach-check-") as folder,
        DevStack(Path(folder), env={"REACH_EMBEDDING_MODEL": "none"}) as stack,
    ):
        stack.apply(files)
        with Client(stack.sidecars[AGENT]) as client:
            yield client


def refuse_refresh_tokens(catalog: Catalog, credentials: Iterable[str]) -> None:
    for name in credentials:
        if "refresh_token" in catalog.credentials[name].sources:
            message = "A live check would spend this refresh token and lose its successor. Use `reach call` instead."
            raise mistake(message, "credentials", name)
