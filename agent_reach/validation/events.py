"""Finds subscriptions that cannot work."""

from collections.abc import Iterator

from msgspec import structs

from agent_reach.catalog.events import Changes, EventsSpec
from agent_reach.catalog.model import Capability, Catalog, ConnectorSpec
from agent_reach.catalog.spec import Spec, parse
from agent_reach.common.failure import Failure
from agent_reach.common.problems import Place, Problem, problems_of, suggest
from agent_reach.connectors.http.sse import ServerSentEvents
from agent_reach.connectors.http.urls import UrlTemplate, parse_url
from agent_reach.connectors.nats.spec import NatsSubscription
from agent_reach.connectors.webhook import WebhookRequest
from agent_reach.connectors.websocket.spec import WebSocketSubscription
from agent_reach.core.params.intake import Intake
from agent_reach.core.schedules import Timetable
from agent_reach.templates import placeholders_in
from agent_reach.validation.recovery import is_in_the_pod
from agent_reach.validation.references import check_call, no_connector, reads_context

_UNSET = Capability("subscription", "")
_FOR_CALLS = ("response", "timeout", "retry", "fallback", "invalidates", "rate_limit", "max_concurrent", "cost")
_NEEDS_A_SIDECAR = ("variants", "paging", "batch", "job")

# The `Spec` under a subscription's `request`, for each kind of connector that is a source of events.
REQUESTS: dict[str, type[Spec]] = {
    "webhook": WebhookRequest,
    "nats": NatsSubscription,
    "websocket": WebSocketSubscription,
    "http": ServerSentEvents,
}


def check_subscriptions(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        place = ("capabilities", name)
        if capability.kind == "subscription":
            yield from _check_source(catalog, capability, place)
            yield from _check_options(capability, place)
            yield from _check_invalidates(catalog, capability.events, (*place, "events", "invalidates"))
        elif capability.events != _UNSET.events:
            yield Problem((*place, "events"), "Only a subscription has events. Write `kind: subscription`.")


def _check_source(catalog: Catalog, capability: Capability, place: Place) -> Iterator[Problem]:
    name, poll, schedule = capability.connector, capability.events.poll, capability.events.schedule
    if [name, poll, schedule].count(None) != 2 or (name is None and capability.request):
        yield Problem(place, "Say where its events come from: a 'connector', or 'poll' or 'schedule' under 'events'.")
    elif schedule:
        try:
            Timetable(schedule)
        except ValueError as error:
            yield from problems_of(error, *place, "events", "schedule")
    elif poll:
        yield from _check_poll(catalog, poll, (*place, "events", "poll"))
    elif name not in catalog.connectors:
        yield no_connector(str(name), catalog.connectors, *place, "connector")
    else:
        yield from _check_request(catalog, catalog.connectors[name], capability, place)


def _check_request(catalog: Catalog, spec: ConnectorSpec, capability: Capability, place: Place) -> Iterator[Problem]:
    if spec.kind not in REQUESTS:
        message = f"A {spec.kind} connector sends no events. Use one of {', '.join(REQUESTS)}, or poll a query."
        yield Problem((*place, "connector"), message)
        return
    yield from _check_credential(catalog, spec, (*place, "connector"))
    for placeholder in placeholders_in(capability.request):
        message = f"One source serves all subscribers, so {{{placeholder.name}}} has no value. Parameters filter."
        yield Problem((*place, "request"), message)
    if reads_context(spec, capability.request) and not any(placeholders_in(capability.request)):
        message = "One source serves all subscribers, and this connector's headers read the context. Give it another."
        yield Problem((*place, "connector"), message)
    try:
        request = parse(REQUESTS[spec.kind], capability.request)
        if isinstance(request, ServerSentEvents):
            UrlTemplate(parse_url(spec.settings.base_url), request.http)
    except ValueError as error:
        yield from problems_of(error, *place, "request")


def _check_poll(catalog: Catalog, poll: Changes, place: Place) -> Iterator[Problem]:
    if problems := list(check_call(catalog, poll.capability, "query", poll.params, place)):
        yield from problems
        return
    query = catalog.capabilities[poll.capability]
    connector = catalog.connectors.get(query.connector or "")
    if query.paging and not query.paging.follow:  # which makes one request
        query = structs.replace(query, paging=None)
    if connector is None or any(getattr(query, option) for option in _NEEDS_A_SIDECAR):
        message = f"A poll is one request. Name a query with a connector, and no {', '.join(_NEEDS_A_SIDECAR)}."
        yield Problem((*place, "capability"), message)
    elif is_in_the_pod(connector):
        yield Problem(place, "The control plane polls, and cannot reach a sidecar's own files or programs.")
    else:
        yield from _check_credential(catalog, connector, place)
    if reads_context(connector, query.request):
        yield Problem((*place, "capability"), f"{poll.capability} reads the context, and a poll has none.")
    try:
        Intake(query).checked(poll.params)
    except Failure as failure:
        yield Problem((*place, "params"), failure.message)
    except ValueError:
        return  # reported where the query stands


def _check_credential(catalog: Catalog, spec: ConnectorSpec, place: Place) -> Iterator[Problem]:
    if (credential := catalog.credentials.get(spec.credential or "")) and credential.per_user:
        yield Problem(place, f"One source serves all subscribers, and {spec.credential} is an end user's credential.")


def _check_options(capability: Capability, place: Place) -> Iterator[Problem]:
    for option in _FOR_CALLS:
        if getattr(capability, option) != getattr(_UNSET, option):
            fix = "Write events: {invalidates: {<connector>: [<tag>]}}" if option == "invalidates" else "Remove it."
            yield Problem((*place, option), f"This is for calls, and does nothing for a subscription. {fix}")
    if capability.takes_any_name:
        yield Problem((*place, "input", "additionalProperties"), "Only a declared parameter can filter. Remove it.")
    for name in capability.events.filter.keys() - capability.parameters.keys():
        message = f"Not a parameter in 'input'. {suggest(name, capability.parameters)}"
        yield Problem((*place, "events", "filter", name), message)


def _check_invalidates(catalog: Catalog, events: EventsSpec, place: Place) -> Iterator[Problem]:
    for connector, tags in events.invalidates.items():
        if connector not in catalog.connectors:
            yield no_connector(connector, catalog.connectors, *place, connector)
        for placeholder in placeholders_in(list(tags)):
            if placeholder.root not in ("body", "headers"):
                message = f"A tag reads the message's body or headers. Write {{body.{placeholder.name}}}."
                yield Problem((*place, connector), message)
