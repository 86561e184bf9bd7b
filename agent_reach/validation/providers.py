"""A provider's part of the catalog. It is built here, so that it can refer to nothing but its own entries."""

from collections.abc import Iterator, Mapping, Sequence

from agent_reach.catalog.model import SECTIONS
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Problem, mistake, suggest
from agent_reach.common.providers import TERMS, terms_schema
from agent_reach.core.providers import CONNECTOR_PREFIX, covered
from agent_reach.validation.catalog import validate

PART_PREFIX = "provider:"  # no operator's part has a colon in its name
MAX_CAPABILITIES = 200

_SHARED_KEYS = {
    *("kind", "description", "owner", "tags", "not_for", "examples", "deprecated", "input", "clean", "hints"),
    *("timeout", "retry", "idempotent", "idempotency_key", "approval", "loop_guard"),
    *("rate_limit", "max_concurrent", "cost"),
}
_FUNCTION_KEYS = _SHARED_KEYS | {"output", "result", "cache", "undo"}
_TASK_KEYS = _SHARED_KEYS | {"task"}
# The control plane knows which instances are alive. One that dies with many calls must not shut out the others.
_CONNECTOR = {"provider": {}, "breaker": {"failures": 1000, "open_for": "1s"}}


def entries_of(agent: str, provides: Sequence[str], declared: Json, stored: JsonObject) -> JsonObject:
    """The catalog entries for what a process declares. Raises `CatalogError`.

    An entry that is `stored` as it is has been accepted, so a provider can reconnect to a release with more checks.
    """
    if not isinstance(declared, dict) or not 0 < len(declared) <= MAX_CAPABILITIES:
        raise mistake(f"Provide from 1 to {MAX_CAPABILITIES} capabilities.")
    if problems := [problem for name, entry in declared.items() for problem in _check(agent, provides, name, entry)]:
        raise CatalogError(*problems)
    entries = {name: _completed(agent, entry) for name, entry in declared.items()}
    unchanged = {("capabilities", name) for name, entry in entries.items() if stored.get(name) == entry}
    validate({section: {} for section in SECTIONS} | part_of(agent, entries), lambda each: each.place[:2] in unchanged)
    return entries


def part_of(agent: str, entries: JsonObject) -> JsonObject:
    capabilities = dict(sorted(entries.items()))  # so that the order of registering makes no new version
    return {"connectors": {CONNECTOR_PREFIX + agent: _CONNECTOR}, "capabilities": capabilities} if entries else {}


def trimmed_parts(parts: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    """The providers' parts that lose a name, because their agent may no longer provide it or an operator took it."""
    written = [part for name, part in parts.items() if not name.startswith(PART_PREFIX)]
    agents = {name: entry for part in written for name, entry in _section(part, "agents").items()}
    taken = {name for part in written for name in _section(part, "capabilities")}
    trimmed = {}
    for name, part in parts.items():
        if name.startswith(PART_PREFIX):
            agent, entries = name.removeprefix(PART_PREFIX), part["capabilities"]
            patterns = _section(agents, agent).get("provides")
            provides = list(map(str, patterns)) if isinstance(patterns, list) else []
            kept = {key: entry for key, entry in entries.items() if covered(key, provides) and key not in taken}
            if len(kept) < len(entries):
                trimmed[name] = part_of(agent, kept)
    return trimmed


def _section(document: JsonObject, key: str) -> JsonObject:
    """What is malformed counts as empty here, and is refused by validation."""
    return section if isinstance(section := document.get(key), dict) else {}


def _check(agent: str, provides: Sequence[str], name: str, entry: Json) -> Iterator[Problem]:
    place = ("capabilities", name)
    if not covered(name, provides):
        yield Problem(place, f"The agent {agent} may not provide this. Add the name to its 'provides' in the catalog.")
    if not isinstance(entry, dict):
        yield Problem(place, "Expected a map.")
        return
    allowed = _TASK_KEYS if "task" in entry else _FUNCTION_KEYS
    for key in entry.keys() - allowed:
        yield Problem((*place, key), f"A provider cannot set this. {suggest(key, allowed)}")
    if "task" in entry and (entry.get("kind") != "action" or not isinstance(entry["task"], dict)):
        yield Problem((*place, "task"), "A task is an action, and this key holds a map.")
    if "task" in entry and TERMS in _section(_section(entry, "input"), "properties"):
        yield Problem((*place, "input", TERMS), "This parameter holds a task's terms. Give yours another name.")


def _completed(agent: str, declared: JsonObject) -> JsonObject:
    entry = {**declared, "connector": CONNECTOR_PREFIX + agent}
    if (task := entry.pop("task", None)) is not None:
        schema = _section(entry, "input")
        properties = {**_section(schema, "properties"), TERMS: terms_schema(_section(task, "output"))}
        entry |= {"input": {"type": "object", **schema, "properties": properties}, "request": {"task": task}}
    return entry
