"""Whether a whole catalog is valid. Each check is a generator of problems, listed in `_CHECKS`.

Sidecars parse and compile entries but never run these checks, and a control plane excuses what they find in a part
that is stored already. So a new rule about what was once accepted belongs here, and never in a spec or a connector.
"""

from collections.abc import Callable, Iterator
from itertools import filterfalse
from typing import Any

from agent_reach.catalog.model import Capability, Catalog, ConnectorSpec
from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.validation import Parameters
from agent_reach.common.problems import CatalogError, Place, Problem, problems_of, suggest
from agent_reach.connectors.base import Connector
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.core.params.variants import forms_of
from agent_reach.validation.accounts import check_accounts
from agent_reach.validation.actions import check_actions
from agent_reach.validation.entries import parse_entries
from agent_reach.validation.events import check_subscriptions
from agent_reach.validation.expressions import check_expressions
from agent_reach.validation.grants import check_grants, check_service_accounts
from agent_reach.validation.guards import check_guards
from agent_reach.validation.literals import check_literals
from agent_reach.validation.params import check_parameter_options
from agent_reach.validation.recovery import check_recovery
from agent_reach.validation.references import check_placeholders, no_connector
from agent_reach.validation.replies import check_multi_request, check_outputs, check_readings
from agent_reach.validation.sql import check_statements
from agent_reach.validation.variants import check_variants
from agent_reach.validation.workflows import check_workflows


def validate(document: JsonObject, is_excused: Callable[[Problem], bool] = lambda problem: False) -> Catalog:
    """Raises `CatalogError` with every problem that it can find, and that is not excused."""
    catalog, malformed = parse_entries(document)
    # Other checks would report each reference to a malformed entry as a second mistake.
    if problems := [*filterfalse(is_excused, malformed)] or [*filterfalse(is_excused, _checked(catalog))]:
        raise CatalogError(*problems)
    return catalog


def all_problems(document: JsonObject) -> list[Problem]:
    catalog, malformed = parse_entries(document)
    return [*malformed, *_checked(catalog)]


def _checked(catalog: Catalog) -> Iterator[Problem]:
    for check in _CHECKS:
        yield from check(catalog)


def _check_credentials(catalog: Catalog) -> Iterator[Problem]:
    for name, connector in catalog.connectors.items():
        if connector.credential is not None and connector.credential not in catalog.credentials:
            message = f"No credential is named {connector.credential!r}."
            yield Problem(
                ("connectors", name, "credential"), f"{message} {suggest(connector.credential, catalog.credentials)}"
            )
        elif connector.credential and catalog.credentials[connector.credential].also and _has_one_login(connector):
            message = f"This connector sends one secret, and {connector.credential!r} has several. Remove its 'also'."
            yield Problem(("connectors", name, "credential"), message)


def _check_identity_providers(catalog: Catalog) -> Iterator[Problem]:
    for name, agent in catalog.agents.items():
        if (provider := agent.identity_provider) is not None and provider not in catalog.identity_providers:
            message = f"No identity provider is named {provider!r}. {suggest(provider, catalog.identity_providers)}"
            yield Problem(("agents", name, "identity_provider"), message)


def _has_one_login(connector: ConnectorSpec) -> bool:
    is_process = connector.kind == "command" or (connector.kind == "mcp" and connector.settings.command)
    return bool(is_process) or connector.kind in ("sql", "nats")


def _check_capabilities(catalog: Catalog) -> Iterator[Problem]:
    connectors: dict[str, Connector[Any, Any]] = {}
    for name, spec in catalog.connectors.items():
        try:
            connectors[name] = create_connector(name, spec)
        except ValueError as error:
            yield from problems_of(error, "connectors", name, spec.kind)
    for name, capability in catalog.capabilities.items():
        if name.startswith(BUILT_IN_PREFIX):
            yield Problem(("capabilities", name), f"Names that start with {BUILT_IN_PREFIX!r} are built in. Rename it.")
        try:
            Parameters(capability.input)
        except ValueError as error:
            yield from problems_of(error, "capabilities", name, "input")
            continue
        if capability.kind == "subscription":
            continue
        if capability.connector in connectors:
            for place, form in forms_of(capability):
                yield from _check_request(name, form, connectors[capability.connector], place)
        elif capability.connector is None:
            if not capability.steps:
                yield Problem(("capabilities", name), "Say how to reach it: add 'connector', or 'steps'.")
        elif capability.connector not in catalog.connectors:
            yield no_connector(capability.connector, connectors, "capabilities", name, "connector")


def _check_request(
    name: str, capability: Capability, connector: Connector[Any, Any], place: Place
) -> Iterator[Problem]:
    if capability.kind not in connector.serves:
        message = f"{connector.name} serves no {capability.kind}. {suggest(capability.kind, connector.serves)}"
        yield Problem(("capabilities", name, "kind"), message)
        return
    try:
        prepare_request(connector, capability)
    except ValueError as error:
        yield from problems_of(error, "capabilities", name, *place)
        return
    for key, template in capability.request.items():
        if key not in connector.verbatim:
            yield from check_placeholders(capability, template, "capabilities", name, *place, "request", key)


_CHECKS = [
    _check_credentials,
    _check_identity_providers,
    _check_capabilities,
    check_grants,
    check_accounts,
    check_service_accounts,
    check_actions,
    check_outputs,
    check_parameter_options,
    check_variants,
    check_statements,
    check_recovery,
    check_multi_request,
    check_readings,
    check_subscriptions,
    check_guards,
    check_workflows,
    check_expressions,
    check_literals,
]
