"""Finds fallbacks, health probes and cache options that cannot work."""

from collections.abc import Iterator

from agent_reach.catalog.model import Capability, Catalog, ConnectorSpec
from agent_reach.catalog.recovery import Fallback
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.params.validation import Parameters
from agent_reach.common.problems import Place, Problem
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.validation.references import check_call, check_placeholders, mentions, reachable, reads_context


def check_recovery(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        for position, link in enumerate(capability.fallback):
            yield from _check_fallback(catalog, name, link, ("capabilities", name, "fallback", position))
        yield from _check_cache(capability, ("capabilities", name))
    for name in catalog.connectors:
        yield from _check_health(catalog, name, ("connectors", name, "health"))


def _check_fallback(catalog: Catalog, name: str, link: Fallback, place: Place) -> Iterator[Problem]:
    capability = catalog.capabilities[name]
    if link.capability is None:
        if capability.kind != "query":
            yield Problem((*place, "last_good"), "Only a query has a last good result. Remove it.")
        return
    params = capability.parameters if link.params is None else link.params
    yield from check_call(catalog, link.capability, capability.kind, params, place)
    yield from check_placeholders(capability, link.params, *place, "params")
    if name in reachable(catalog, link.capability):
        yield Problem((*place, "capability"), f"Falling back to {link.capability} leads back to {name}. Remove one.")
    if link.params is not None and link.capability in catalog.capabilities:
        yield from _check_bindings(catalog, name, link.capability, link.params, place)


def _check_bindings(catalog: Catalog, name: str, target: str, params: JsonObject, place: Place) -> Iterator[Problem]:
    """A bound parameter keeps end users apart only if the fallback is given the end user too."""
    capability, fallback = catalog.capabilities[name], catalog.capabilities[target]
    for agent_name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        theirs = index.matching(target, fallback)
        bindings = {binding for grant in index.matching(name, capability) for binding in grant.bind.items()}
        for parameter, source in sorted(bindings) if theirs else ():
            is_bound = any(source in grant.bind.values() for grant in theirs) or mentions(fallback.request, source)
            if not (is_bound or mentions(params, parameter, source)):
                message = f"A grant of {agent_name} binds {parameter} to {source}, but this fallback is not given it"
                advice = f"Pass it here, or bind it in the grant of {target}."
                yield Problem((*place, "params"), f"{message}, and so could reach another's data. {advice}")


def _check_cache(capability: Capability, place: Place) -> Iterator[Problem]:
    if capability.cache:
        if capability.kind != "query" or capability.connector is None:
            yield Problem((*place, "cache"), "Only a query with a 'connector' can be cached. Remove it.")
        yield from check_placeholders(capability, list(capability.cache.tags), *place, "cache", "tags")
    if capability.invalidates is not None:
        if capability.kind == "query":
            yield Problem((*place, "invalidates"), "A query changes nothing. To tag its result, use 'cache: {tags: }'.")
        elif capability.connector is None:
            yield Problem((*place, "invalidates"), "Tags belong to a connector, and this has none. Remove it.")
        elif capability.is_action:
            yield from check_placeholders(capability, list(capability.invalidates), *place, "invalidates")


def _check_health(catalog: Catalog, connector: str, place: Place) -> Iterator[Problem]:
    health = catalog.connectors[connector].health
    if health is None:
        return
    if is_in_the_pod(catalog.connectors[connector]):
        yield Problem(place, "The control plane makes probes, and cannot reach a sidecar's own files or programs.")
    elif problems := list(check_call(catalog, health.capability, "query", health.params, place)):
        yield from problems
    elif (query := catalog.capabilities.get(health.capability)) is None or query.connector != connector:
        yield Problem((*place, "capability"), f"{health.capability} does not use {connector}. Name a query that does.")
    elif reads_context(catalog.connectors[connector], query.request):
        yield Problem((*place, "capability"), "A probe has no context. Name a query that does not read it.")
    else:
        try:
            Parameters(query.input).checked(health.params)
        except Failure as failure:
            yield Problem((*place, "params"), failure.message)
        except ValueError:
            return  # its schema is reported where it stands


def is_in_the_pod(spec: ConnectorSpec) -> bool:
    if spec.kind == "sql":
        return bool(spec.settings.url.startswith("sqlite:"))
    return spec.kind in ("command", "documents", "files") or (spec.kind == "mcp" and spec.settings.url is None)
