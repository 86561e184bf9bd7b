"""Finds variants that cannot work, or that would get round a grant. Their requests are checked like any other."""

from collections.abc import Iterator

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.parameters import Variant
from agent_reach.common.problems import Place, Problem
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.validation.references import check_call, check_parameter, check_placeholders, mentions, reachable


def check_variants(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        if not capability.variants:
            continue
        place = ("capabilities", name, "variants")
        if capability.kind == "subscription" or capability.connector is None:
            yield Problem(place, "Only a query or action with a 'connector' has variants.")
            continue
        if capability.request:
            yield Problem(("capabilities", name, "request"), "With 'variants', make this request the last of them.")
        for position, variant in enumerate(capability.variants):
            yield from _check_order(capability, position, (*place, position))
            if variant.capability:
                yield from _check_target(catalog, name, variant, (*place, position))
        yield from _check_bindings(catalog, name, place)


def _check_order(capability: Capability, position: int, place: Place) -> Iterator[Problem]:
    variant = capability.variants[position]
    for name in variant.when_given:
        yield from check_parameter(capability, name, *place, "when_given")
    if any(
        not each.fall_through and {*each.when_given} <= {*variant.when_given} for each in capability.variants[:position]
    ):
        yield Problem(place, "An earlier variant takes all its calls. Move it up, or let that one 'fall_through'.")
    if variant.fall_through and position == len(capability.variants) - 1:
        yield Problem((*place, "fall_through"), "No variant follows. Remove it.")


def _check_target(catalog: Catalog, name: str, variant: Variant, place: Place) -> Iterator[Problem]:
    capability, target = catalog.capabilities[name], variant.capability or ""
    if capability.is_action:
        yield Problem((*place, "capability"), "An action's variant is a 'request' to its own connector.")
        return
    params = capability.parameters if variant.params is None else variant.params
    yield from check_call(catalog, target, "query", params, place)
    yield from check_placeholders(capability, variant.params, *place, "params")
    if name in reachable(catalog, target):
        yield Problem((*place, "capability"), f"{target} leads back to {name}. Remove one.")


def _check_bindings(catalog: Catalog, name: str, place: Place) -> Iterator[Problem]:
    """A bound parameter keeps end users apart only in the variants that send it."""
    capability = catalog.capabilities[name]
    grants = (grant for agent in catalog.agents.values() for grant in GrantIndex(agent).matching(name, capability))
    for parameter, source in sorted({binding for grant in grants for binding in grant.bind.items()}):
        templates = [variant.request or variant.params for variant in capability.variants]
        mentioned = [mentions(template, parameter, source) for template in templates]
        for position, template in enumerate(templates):
            if template is not None and any(mentioned) and not mentioned[position]:
                message = f"A grant binds {parameter} to {source}, but this variant does not send it"
                yield Problem((*place, position), f"{message}, and so could reach another's data. Send it here too.")
