"""What a team's token may put in the catalog."""

import os.path
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from agent_reach.catalog.credentials import SecretSource
from agent_reach.catalog.model import SECTIONS, Catalog
from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.problems import CatalogError, Place, Problem
from agent_reach.connectors.registry import create_connector
from agent_reach.runtime.tokens import Team
from agent_reach.validation.catalog import validate

# Clients disagree on where the host ends in anything less plain.
_PLAIN_ADDRESS = re.compile(r"\w+://(?P<host>[\w.-]+|\[[\da-fA-F:]+\])(?P<port>:\d+)?(/|\Z)", re.ASCII)
# libpq's others can name another host, a password file or a key.
_SQL_OPTIONS = {"ssl", "ssl_ca", "sslmode", "sslrootcert", "application_name", "connect_timeout", "options"}


def confine(team: Team, part: JsonObject) -> None:
    """Raises `CatalogError`. The part is validated alone, so that it can use nothing that another part defines."""
    catalog = validate({section: {} for section in SECTIONS} | part)
    checks = (_foreign_names, _foreign_secrets, _foreign_accounts, _foreign_addresses)
    if problems := [problem for check in checks for problem in check(team, catalog)]:
        raise CatalogError(*problems)


def _foreign_names(team: Team, catalog: Catalog) -> Iterator[Problem]:
    message = f"This token allows only names that start with {' or '.join(team.prefixes)}"
    for section in SECTIONS:
        yield from (Problem((section, name), message) for name in getattr(catalog, section) if not team.owns(name))
    for name, agent in catalog.agents.items():
        for position, grant in enumerate(agent.allow):
            pattern = grant.capability or ""
            if not (grant.connector or team.owns(pattern) or pattern.startswith(BUILT_IN_PREFIX)):
                yield Problem(("agents", name, "allow", position), message)
        for option, patterns in (("provides", agent.provides), ("writes_to", agent.writes_to)):
            yield from (Problem(("agents", name, option), message) for each in patterns if not team.owns(each))


def _foreign_secrets(team: Team, value: object, place: Place = ()) -> Iterator[Problem]:
    if isinstance(value, SecretSource):
        source = f"env:{value.env}" if value.env else f"file:{value.file}"
        if value.vault:
            source = f"vault:{value.vault.mount}/{value.vault.path}"
        yield from _unless_listed(place, "--secret", team.secrets if source == os.path.normpath(source) else (), source)
    elif isinstance(value, msgspec.Struct):
        yield from _foreign_secrets(team, msgspec.structs.asdict(value), place)
    elif isinstance(value, dict | tuple | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _foreign_secrets(team, member, (*place, key))


def _foreign_accounts(team: Team, catalog: Catalog) -> Iterator[Problem]:
    for name, agent in catalog.agents.items():
        for account in agent.service_accounts:
            place = ("agents", name, "service_accounts")
            yield from _unless_listed(place, "--service-account", team.service_accounts, account)


def _foreign_addresses(team: Team, catalog: Catalog) -> Iterator[Problem]:
    """The control plane and the sidecars have servers and files within reach that the team has not."""
    for name, credential in catalog.credentials.items():
        if oauth2 := credential.oauth2:
            if oauth2.mcp_url:
                message = "Only an admin may add 'mcp_url', since that server chooses which others are asked."
                yield Problem(("credentials", name), message)
            for url in filter(None, (oauth2.token_url, oauth2.authorize_url, oauth2.revoke_url)):
                yield from _foreign_host(team, url, ("credentials", name))
    for name, provider in catalog.identity_providers.items():
        place = ("identity_providers", name)
        if provider.jwks_url is None:  # discovery could name any host
            yield Problem(place, "A team's identity provider must say where its keys are. Add 'jwks_url'.")
        for url in filter(None, (provider.issuer, provider.jwks_url)):
            yield from _foreign_host(team, url, place)
    for name, spec in catalog.connectors.items():
        urls = _remote_urls(spec.kind, create_connector(name, spec).settings)
        if urls is None:
            message = "Only an admin may add a connector that can use a sidecar's own files or run programs there."
            yield Problem(("connectors", name), message)
        for url in urls or ():
            yield from _foreign_host(team, url, ("connectors", name))


def _remote_urls(kind: str, settings: Any) -> list[str] | None:
    """The URLs that a connector reaches. None if it could read a sidecar's token, and so its credentials."""
    match kind:
        case "http" if settings.tls.certificate_file is None:
            return [url for url in (settings.base_url, settings.proxy, *settings.other_origins) if url]
        case "grpc" if settings.tls.certificate_file is None:
            return [url for url in (settings.url, settings.proxy) if url]
        case "sql" if settings.dialect != "sqlite":
            options = {option.partition("=")[0] for option in settings.url.partition("?")[2].split("&") if option}
            return [settings.url] if options <= _SQL_OPTIONS else None
        case "nats":
            return list(settings.urls)
        case "mcp" if settings.url:
            return [url for url in (settings.url, settings.proxy) if url]
        case "websocket" | "a2a" if settings.url:
            return [settings.url]
        case "webhook":
            return []
    return None


def _foreign_host(team: Team, url: str, place: Place) -> Iterator[Problem]:
    if address := _PLAIN_ADDRESS.match(url):
        host = address["host"].strip("[]").lower()
        yield from _unless_listed(place, "--host", team.hosts, host + (address["port"] or ""), host)
    else:
        yield Problem(place, "A team's URL is scheme://host or scheme://host:port, and then a path that starts with /.")


def _unless_listed(place: Place, option: str, patterns: Sequence[str], *spellings: str) -> Iterator[Problem]:
    if not any(fnmatchcase(spelling, pattern) for spelling in spellings for pattern in patterns):
        allowed = ", ".join(patterns) or "none"
        yield Problem(place, f"This token may not use {spellings[0]}. Its {option} allows: {allowed}.")
