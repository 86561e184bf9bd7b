"""Which variant serves a call, and whether it has found nothing."""

from collections.abc import Iterator

from msgspec.structs import replace

from agent_reach.catalog.model import Capability
from agent_reach.catalog.parameters import Variant
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import Place
from agent_reach.replies.reply import Reply

_GONE = (404, 410)
_NOTHING: tuple[Json, ...] = (None, "", [], {})


def is_given(value: Json) -> bool:
    return value not in _NOTHING


def applies(variant: Variant, params: JsonObject) -> bool:
    return all(is_given(params.get(name)) for name in variant.when_given)


def is_refused_as_missing(variant: Variant, reply: Reply) -> bool:
    return variant.not_found_when.holds(reply.facts()) if variant.not_found_when else reply.status in _GONE


def is_empty(variant: Variant, result: Json, reply: Reply | None) -> bool:
    return variant.not_found_when.holds(reply.facts()) if variant.not_found_when and reply else result in _NOTHING


def form_of(capability: Capability, variant: Variant) -> Capability:
    """The capability as it would be with only this variant's request."""
    response = variant.response or capability.response
    return replace(capability, request=variant.request, response=response, variants=())


def forms_of(capability: Capability) -> Iterator[tuple[Place, Capability]]:
    """A form for each request that the capability can make of its connector, with the place that holds it."""
    if not capability.variants:
        yield (), capability
    for position, variant in enumerate(capability.variants):
        if variant.request is not None:
            yield ("variants", position), form_of(capability, variant)
