"""Finds options for reading replies that cannot work: `response`, `output`, `paging`, `batch` and `job`."""

from collections.abc import Iterator

from msgspec.structs import replace

from agent_reach.catalog.expressions import Condition
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.multistep import BatchSpec, JobSpec, PagingSpec
from agent_reach.catalog.results import ResponseSpec
from agent_reach.catalog.spec import Spec
from agent_reach.common.problems import Place, Problem, problems_of
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.templates import placeholders_in
from agent_reach.validation.references import check_call, check_parameter, check_placeholders, check_roots

_REPLY = ["body", "headers", "status"]


def check_readings(catalog: Catalog) -> Iterator[Problem]:
    """Finds expressions that start from an unknown name, and so would be null for ever.

    That would give a success with no result, a first page taken for the last, or a job that never ends.
    """
    for name, capability in catalog.capabilities.items():
        yield from _check_capability(capability, ("capabilities", name))


def _check_capability(capability: Capability, place: Place) -> Iterator[Problem]:
    yield from _check_response(capability.response, (*place, "response"))
    for position, variant in enumerate(capability.variants):
        yield from _check(variant, ["not_found_when"], _REPLY, (*place, "variants", position))
        if variant.response:
            yield from _check_response(variant.response, (*place, "variants", position, "response"))
    if capability.paging:
        yield from _check(capability.paging, ["next", "more_when"], _REPLY, (*place, "paging"))
    if capability.job:
        keys = ["started_when", "done_when", "failed_when", "extract"]
        yield from _check(capability.job, keys, ["result"], (*place, "job"))


def _check_response(response: ResponseSpec, place: Place) -> Iterator[Problem]:
    yield from _check(response, ["success_when", "extract"], _REPLY, place)
    for position, rule in enumerate(response.errors):
        yield from _check(rule, ["when"], _REPLY, (*place, "errors", position))


def _check(spec: Spec, keys: list[str], roots: list[str], place: Place) -> Iterator[Problem]:
    for key in keys:
        reading = getattr(spec, key)
        if isinstance(reading, Condition):
            for expression, _ in reading.clauses:
                yield from check_roots(expression, roots, (*place, key, expression.text))
        elif reading is not None:
            yield from check_roots(reading, roots, (*place, key))


def check_outputs(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        try:
            OutputFilter(replace(capability, mapping={}))  # a mapping's mistakes are reported where they stand
        except ValueError as error:
            yield from problems_of(error, "capabilities", name, "output")


def check_multi_request(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        place = ("capabilities", name)
        if capability.paging:
            yield from _check_paging(catalog, capability, capability.paging, (*place, "paging"))
        if capability.batch:
            yield from _check_batch(capability, capability.batch, (*place, "batch"))
        if capability.job:
            yield from _check_job(catalog, capability, capability.job, (*place, "job"))


def _check_paging(catalog: Catalog, capability: Capability, paging: PagingSpec, place: Place) -> Iterator[Problem]:
    connector = catalog.connectors.get(capability.connector or "")
    if capability.kind != "query" or capability.connector is None:
        yield Problem(place, "Only a query with a 'connector' has pages. Remove it.")
    elif paging.by == "link" and connector and connector.kind != "http":
        yield Problem((*place, "by"), "Only an HTTP connector follows links. Page by cursor, offset or page.")
    for key, name in (("param", paging.param), ("back_param", paging.back_param)):
        if name is not None:
            yield from check_parameter(capability, name, *place, key)


def _check_batch(capability: Capability, batch: BatchSpec, place: Place) -> Iterator[Problem]:
    if capability.kind == "subscription" or capability.connector is None:
        yield Problem(place, "Only a query or an action with a 'connector' can be split. Remove it.")
    if capability.verify:
        yield Problem(place, "'verify' would judge the whole batch by one answer, though its parts differ. Remove one.")
    yield from check_parameter(capability, batch.param, *place, "param")
    schema = capability.parameters.get(batch.param)
    if isinstance(schema, dict) and "array" not in schema.get("type", "array"):
        yield Problem((*place, "param"), f"{batch.param} cannot be split. Name a parameter of the type array.")


def _check_job(catalog: Catalog, capability: Capability, job: JobSpec, place: Place) -> Iterator[Problem]:
    if capability.kind == "subscription":
        yield Problem(place, "A subscription submits no job. Remove it.")
    for option in ("paging", "batch", "cache", "fallback", "output"):
        if getattr(capability, option):
            yield Problem(place, f"A job's submission takes no {option!r}. Remove it, or give it to the poll's query.")
    poll, place = job.follower, (*place, "poll" if job.poll else "callback")
    yield from check_call(catalog, poll.capability, "query" if job.poll else "subscription", poll.params, place)
    if job.callback and not any(placeholders_in(poll.params)):
        yield Problem((*place, "params"), 'Any job\'s event would end this one. Pick out its own: {id: "{result.id}"}')
    if (query := catalog.capabilities.get(poll.capability)) and query.job:
        yield Problem((*place, "capability"), f"{poll.capability} submits a job itself. Name a query that reads one.")
    own = [f"{{{each.name}}}" for each in placeholders_in(poll.params) if each.root != "result"]
    yield from check_placeholders(capability, own, *place, "params")
